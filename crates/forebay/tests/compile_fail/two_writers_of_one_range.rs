fn misuse(stream: &forebay::Stream, mut buffer: forebay::Buffer<u32>) -> forebay::Result<()> {
    let (mut first, mut second) = (buffer.slice_mut(..4)?, buffer.slice_mut(2..)?);
    stream.fill(&mut first, 1).and(stream.fill(&mut second, 2))
}

fn main() {}
