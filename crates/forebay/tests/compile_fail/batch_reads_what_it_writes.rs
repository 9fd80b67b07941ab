fn misuse(stream: &forebay::Stream, mut buffer: forebay::Buffer<u32>) -> forebay::Result<()> {
    let (mut batch, mut other) = (forebay::Batch::new(), [0; 4]);
    batch.add(&mut other, &buffer)?;
    batch.add(&mut buffer, &[1; 4])?;
    stream.copy_batch(batch)
}

fn main() {}
