fn misuse(stream: &forebay::Stream, buffer: forebay::Buffer<u32>) -> forebay::Result<()> {
    let view = buffer.slice(..4)?;
    drop(buffer);
    stream.download(&view).map(drop)
}

fn main() {}
