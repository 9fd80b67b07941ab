fn misuse(mut stages: forebay::Stages<'_>, raw: forebay::Planned<u32>) -> forebay::Result<usize> {
    let early = stages.enter(0)?.get(raw)?;
    stages.enter(5)?;
    Ok(early.len())
}

fn main() {}
