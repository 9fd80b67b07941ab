"""Forebay as PyTorch's CUDA allocator."""

from ._native import Error

_is_installed = False


def install() -> None:
    """Make PyTorch allocate from each device's shared pool. Call it before PyTorch first uses CUDA.

    The first call with a new PyTorch compiles a small adapter, and needs a C++ compiler.
    """
    global _is_installed
    import torch

    from . import _adapter

    if _is_installed:
        return
    if torch.version.cuda is None:
        raise Error(f"Forebay needs a PyTorch that was built for CUDA, and this is {torch.__version__}")
    if torch.cuda.is_initialized() or not _adapter.load().forebay_torch_install():
        raise Error("it is too late: call forebay.torch.install() before PyTorch first uses CUDA")
    _is_installed = True
