fn misuse(arena: &forebay::Arena, stream: &forebay::Stream) -> forebay::Result<()> {
    let mut kept = Vec::new();
    arena.batch(stream, |batch| Ok(kept.push(batch.alloc::<u32>("hits", 4)?)))
}

fn main() {}
