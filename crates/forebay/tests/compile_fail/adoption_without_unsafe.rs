fn misuse(stream: &forebay::Stream, buffer: forebay::Buffer<u32>) -> forebay::Result<()> {
    stream.device().adopt_stream(forebay::NativeStream(buffer.len())).map(drop)
}

fn main() {}
