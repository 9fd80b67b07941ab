static KEPT: std::sync::OnceLock<&[u32]> = std::sync::OnceLock::new();

fn misuse(stream: &forebay::Stream, x: &forebay::Buffer<u32>) -> forebay::Result<()> {
    stream.run("keep", 1, x, |_, x| _ = KEPT.set(x))
}

fn main() {}
