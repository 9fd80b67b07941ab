fn misuse(stream: &forebay::Stream, graph: &mut forebay::Graph, mut y: forebay::Buffer<u32>) -> forebay::Result<u32> {
    let elements = y.as_slice()?;
    stream.replay(graph, &mut y)?;
    Ok(elements[0])
}

fn main() {}
