//! `pools.md`, `spaces.md` and `inspecting.md`.

use anyhow::Result;
use forebay::{Error, Pool, PoolOptions, Space, StreamOptions};
use forebay_manual::block;

use crate::on_sim;

#[test]
fn both_allocations_come_from_the_limited_pool() -> Result<()> {
    on_sim(&[], |device, other_stream| {
        let n = 1000;
        block!("pools/pools.rs");
        assert_eq!((a.len(), b.len(), pool.stats().live_bytes), (n, n, 8000));
        let refusal = stream.alloc::<u8>(11 << 30);
        assert!(matches!(refusal, Err(Error::OutOfMemory(why)) if why.pool == "activations"));
        Ok(())
    })
}

#[test]
fn pinned_memory_is_filled_and_uploaded() -> Result<()> {
    on_sim(&[], |device, stream| {
        let n = 3;
        let mut on_device = stream.alloc_zeroed::<f32>(n)?;
        block!("spaces/spaces.rs");
        assert_eq!(stream.download(&on_device)?, [1.0; 3]);
        Ok(())
    })
}

/// One process plays both parts here, and `other_process.rs` has two.
#[cfg(unix)]
#[test]
fn an_export_and_a_named_segment_show_the_same_memory() -> Result<()> {
    let stream = forebay::Device::open("host")?.stream()?;
    let name = format!("forebay-manual-{}", std::process::id());
    let space = Space::Shared { name: name.clone(), bytes: 1 << 16 };
    let pool = Pool::new(stream.device(), PoolOptions { space, ..Default::default() })?;
    let mut buffer = pool.alloc::<f32>(&stream, 2)?;
    stream.upload_into(&mut buffer, &[1.5, 2.5])?;
    use forebay::Export;
    block!("spaces/other-processes.rs");
    assert_eq!(stream.download(&same)?, [1.5, 2.5]);
    assert!(stream.download(&whole)?.windows(2).any(|pair| pair == [1.5, 2.5]));
    Ok(())
}

#[test]
fn the_report_names_the_weights() -> Result<()> {
    on_sim(&[], |_, stream| {
        block!("inspecting/who-holds-the-memory.rs");
        let report = stream.pool().report();
        assert!(report.to_string().contains("weights"));
        assert_eq!(report.holders[0].live_bytes, 4 * weights.len() as u64);
        assert_eq!(report.unnamed_bytes(), scratch.len() as u64);
        Ok(())
    })
}
