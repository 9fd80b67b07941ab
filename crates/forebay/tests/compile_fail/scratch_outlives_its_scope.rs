fn misuse(batch: &forebay::Scope<'_>) -> forebay::Result<()> {
    let mut keys = batch.scratch(|scratch| scratch.alloc::<u32>("keys", 4))?;
    batch.stream().zero(&mut keys)
}

fn main() {}
