fn misuse(stream: &forebay::Stream, mut buffer: forebay::Buffer<u32>) -> forebay::Result<()> {
    stream.copy(&mut buffer, &stream.alloc::<f32>(4)?)
}

fn main() {}
