fn misuse(stream: &forebay::Stream, mut buffer: forebay::Buffer<u32>) -> forebay::Result<()> {
    stream.foreign((&buffer, &mut buffer), |_, _| ())
}

fn main() {}
