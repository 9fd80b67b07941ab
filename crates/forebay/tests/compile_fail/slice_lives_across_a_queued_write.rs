fn misuse(stream: &forebay::Stream, mut buffer: forebay::Buffer<u32>) -> forebay::Result<()> {
    let slice = buffer.as_slice()?;
    stream.fill(&mut buffer, 1)?;
    Ok(println!("{}", slice[0]))
}

fn main() {}
