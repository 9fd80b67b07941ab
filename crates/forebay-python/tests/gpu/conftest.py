import forebay

forebay.torch.install()
forebay.cupy.install()
