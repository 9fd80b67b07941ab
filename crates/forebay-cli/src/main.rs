//! The `forebay` program.

mod bench;
mod devices;
mod plan;
mod player;
mod progress;
mod replay;
mod report;
mod selftest;
mod soak;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use forebay::Device;
use forebay_conformance::sim::{Sim, SimOptions};

use crate::report::Report;

/// The memory runtime under GPU programs.
#[derive(Parser)]
#[command(name = "forebay", version)]
struct Arguments {
    /// The device: host, cuda:N, hip:N, metal:N, opencl:N, vulkan:N, or sim for the simulated one.
    /// Default: FOREBAY_DEVICE, or the best
    #[arg(long, global = true, value_name = "NAME")]
    backend: Option<String>,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the devices, and say why any back end has none
    Devices,
    /// Run the conformance suite on a device
    Selftest(selftest::Options),
    /// Play an allocation trace through a pool, and report its memory and time
    Replay(replay::Options),
    /// Give offsets in one block to buffers whose lifetimes are known
    Plan(plan::Options),
    /// Time Forebay beside the back end's own calls
    Bench(bench::Options),
}

fn open(backend: Option<&str>) -> forebay::Result<Device> {
    match backend {
        Some("sim") => {
            Ok(Sim::new(SimOptions { seed: 0, memory: 80 << 30, granule: Some(2 << 20) }).device())
        }
        Some(name) => Device::open(name),
        None => Device::choose().map(|choice| {
            choice
                .passed_over
                .iter()
                .for_each(|reason| eprintln!("note: using {}; {reason}", choice.device.name()));
            choice.device
        }),
    }
}

fn run(Arguments { backend, json, command }: Arguments) -> anyhow::Result<ExitCode> {
    let backend = backend.as_deref();
    match command {
        Command::Devices => devices::run(backend.map(|name| open(Some(name))).transpose()?).print(json),
        Command::Selftest(selftest::Options { soak: Some(seconds), seed, .. }) => {
            soak::run(&open(backend)?, seed, seconds)?.print(json)
        }
        Command::Selftest(options) => selftest::run(&open(backend)?, &options)?.print(json),
        Command::Replay(options) => replay::run(&open(backend)?, &options)?.print(json),
        Command::Plan(options) => plan::run(&options)?.print(json),
        Command::Bench(options) => bench::run(&open(backend)?, &options)?.print(json),
    }
}

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
