fn misuse(stream: &forebay::Stream, buffer: forebay::Buffer<u32>) -> forebay::Result<()> {
    stream.callback(|| println!("{}", buffer.len()))
}

fn main() {}
