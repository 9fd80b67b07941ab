//! Times one rank's schedule and copies for jobs of up to 65,536 ranks, without launching them, and reports the memory that
//! they and all ranks' tiles take. Each case runs in a process of its own, whose resident memory Linux reports.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use forebay_exchange::{Copies, Ghosts, Holding, Schedule, Tile};

fn peak_kib() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}

fn measure(kind: &str, ranks: usize) -> Result<()> {
    let (shape, rank, before) = ([65_536; 3], ranks / 3, peak_kib()?);
    let tile = |axis, rank| match kind {
        "slabs" => Tile::slab(&shape, axis, ranks, rank),
        "pencils" => Tile::pencil(&shape, axis, ranks, rank),
        _ => Tile::brick(&shape, ranks, rank),
    };
    let (start, schedule) = if kind == "halo" {
        let tiles = (0..ranks).map(|rank| tile(0, rank)).collect::<Result<Vec<_>, _>>()?;
        (Instant::now(), Schedule::halo(&shape, &tiles, &[Ghosts { width: 2, is_periodic: true }; 3], rank)?)
    } else {
        let holdings =
            (0..ranks).map(|rank| Ok(Holding { from: vec![tile(0, rank)?], to: vec![tile(1, rank)?] }));
        let holdings = holdings.collect::<Result<Vec<_>>>()?;
        (Instant::now(), Schedule::redistribution(&shape, &holdings, rank)?)
    };
    let _copies = Copies::new(&schedule, 16, &[])?;
    let (time, peers, mib) = (start.elapsed(), schedule.sends().count(), (peak_kib()? - before) / 1024.0);
    println!("{kind:8} {ranks:6} ranks {peers:6} peers {time:10.2?} {mib:6.1} MiB");
    Ok(())
}

fn main() -> Result<()> {
    if let [_, kind, ranks] = &std::env::args().collect::<Vec<_>>()[..] {
        return measure(kind, ranks.parse()?);
    }
    for kind in ["slabs", "pencils", "halo"] {
        for ranks in ["4096", "16384", "65536"] {
            ensure!(Command::new(std::env::current_exe()?).args([kind, ranks]).status()?.success());
        }
    }
    Ok(())
}
