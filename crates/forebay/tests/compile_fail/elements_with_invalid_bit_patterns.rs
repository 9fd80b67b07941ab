fn misuse(stream: &forebay::Stream, buffer: forebay::Buffer<u32>) -> forebay::Result<()> {
    stream.download(&buffer.cast::<bool>()?).map(drop)
}

fn main() {}
