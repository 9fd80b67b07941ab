fn misuse(stream: &forebay::Stream, mut buffer: forebay::Buffer<u32>) -> forebay::Result<()> {
    stream.copy(&mut buffer.slice_mut(..4)?, &buffer.slice(2..6)?)
}

fn main() {}
