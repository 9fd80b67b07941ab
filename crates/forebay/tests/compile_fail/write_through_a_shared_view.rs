fn misuse(stream: &forebay::Stream, buffer: forebay::Buffer<u32>) -> forebay::Result<()> {
    stream.fill(&mut buffer.view(), 1)
}

fn main() {}
