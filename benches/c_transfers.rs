//! Times each transfer through `libforebay` beside the same one through the Rust API, in turns in one process.
//!
//! Usage: `cargo run --release --example c_transfers -- target/release/libforebay.so`. `FOREBAY_DEVICE` picks the device.
#![expect(clippy::undocumented_unsafe_blocks, reason = "every block is a call that follows forebay.h")]

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use forebay::{Batch, Device, Layout, Stream};
use libloading::Library;

const MOST_BYTES: usize = 64 << 20;
const TURNS: usize = 9;
const TURN: Duration = Duration::from_millis(20);

/// Every parameter of the functions used here is one word.
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> i32;

struct C(Library);

impl C {
    /// The function, to call with its words and then zeros.
    fn function(&self, name: &str) -> Result<impl Fn([usize; 5]) -> Result<()>> {
        let function: Function = *unsafe { self.0.get(name) }?;
        Ok(move |[a, b, c, d, e]: [usize; 5]| {
            let status = unsafe { function(a, b, c, d, e) };
            ensure!(status == 0, "{name} returned {status}");
            Ok(())
        })
    }

    /// Calls a function whose last parameter is the place for a word.
    fn output(&self, name: &str, arguments: &[usize]) -> Result<usize> {
        let (mut result, mut words) = (0usize, [0; 5]);
        words[..arguments.len()].copy_from_slice(arguments);
        words[arguments.len()] = (&raw mut result).expose_provenance();
        self.function(name)?(words).map(|()| result)
    }
}

/// The median time of `work`, in microseconds, over one turn.
fn turn(work: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || began.elapsed() < TURN {
        let start = Instant::now();
        work()?;
        times.push(start.elapsed().as_secs_f64() * 1e6);
    }
    Ok(median(times))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result<()> {
    let c = C(unsafe { Library::new(std::env::args().nth(1).context("give the path of libforebay")?) }?);
    let device = Device::best()?;
    let stream = device.stream()?;
    let mut host = vec![1u8; MOST_BYTES];
    let c_device = c.output("forebay_device_open", &[0])?;
    let c_stream = c.output("forebay_stream_create", &[c_device])?;
    let c_pool = c.output("forebay_pool_find", &[c_device, c"pinned".as_ptr() as usize])?;
    let (c_near, c_far) = (
        c.output("forebay_alloc", &[c_stream, MOST_BYTES])?,
        c.output("forebay_alloc", &[c_stream, MOST_BYTES])?,
    );
    let (c_pinned, c_host) =
        (c.output("forebay_alloc_from", &[c_pool, c_stream, MOST_BYTES])?, host.as_mut_ptr() as usize);
    let (copy, synchronize) = (c.function("forebay_copy")?, c.function("forebay_stream_synchronize")?);
    [c_near, c_far, c_pinned].into_iter().try_for_each(|to| copy([c_stream, to, c_host, MOST_BYTES, 0]))?;
    // Both sides touch their pages in the same way, since that decides how the host backs them.
    let (mut near, mut far) = (stream.upload(&host)?, stream.upload(&host)?);
    let mut pinned = device.pinned_pool().alloc::<u8>(&stream, MOST_BYTES)?;
    stream.upload_into(&mut pinned, &host)?;

    println!(
        "| Transfer on {}, and a wait | Rust, µs | C, µs | C over Rust |\n|---|---|---|---|",
        device.name()
    );
    let race = |name: String,
                rust: &mut dyn FnMut(&Stream) -> forebay::Result<()>,
                in_c: &dyn Fn() -> Result<()>| {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..TURNS {
            ours.push(turn(&mut || Ok(rust(&stream).and_then(|()| stream.synchronize())?))?);
            theirs.push(turn(&mut || in_c().and_then(|()| synchronize([c_stream, 0, 0, 0, 0])))?);
        }
        let (rust, in_c) = (median(ours), median(theirs));
        println!("| {name} | {rust:.2} | {in_c:.2} | {:.3} |", in_c / rust);
        anyhow::Ok(())
    };
    for bytes in [4 << 10, 1 << 20, MOST_BYTES] {
        let (name, flat) =
            (|what| format!("{what}, {} KiB", bytes >> 10), |to, from| copy([c_stream, to, from, bytes, 0]));
        race(
            name("Upload"),
            &mut |stream| stream.upload_into(&mut near.slice_mut(..bytes)?, &host[..bytes]),
            &|| flat(c_near, c_host),
        )?;
        race(
            name("Download"),
            &mut |stream| stream.download_into(&mut host[..bytes], &near.slice(..bytes)?),
            &|| flat(c_host, c_near),
        )?;
        race(
            name("From pinned"),
            &mut |stream| stream.copy(&mut near.slice_mut(..bytes)?, &pinned.slice(..bytes)?),
            &|| flat(c_near, c_pinned),
        )?;
        race(
            name("To pinned"),
            &mut |stream| stream.copy(&mut pinned.slice_mut(..bytes)?, &near.slice(..bytes)?),
            &|| flat(c_pinned, c_near),
        )?;
        race(
            name("On the device"),
            &mut |stream| stream.copy(&mut far.slice_mut(..bytes)?, &near.slice(..bytes)?),
            &|| flat(c_far, c_near),
        )?;
    }

    let parts: Vec<[usize; 3]> =
        (0..1000).map(|index| [index * 8192, index * 7 % 1000 * 4096, 4096]).collect();
    let pieces_from =
        |base: usize| Vec::from_iter(parts.iter().map(|&[to, from, bytes]| [c_far + to, base + from, bytes]));
    let (copy_parts, copy_batch) = (c.function("forebay_copy_parts")?, c.function("forebay_copy_batch")?);
    let mut as_parts = |stream: &Stream| {
        let mut batch = Batch::with_capacity(parts.len());
        batch.add_parts(&mut far, &near, parts.iter().map(|&part| part.into()))?;
        stream.copy_batch(batch)
    };
    race("1,000 parts of 4 KiB".to_owned(), &mut as_parts, &|| {
        copy_parts([c_stream, c_far, c_near, parts.as_ptr() as usize, parts.len()])
    })?;
    for (what, base) in [("the device", c_near), ("the host", c_host)] {
        let mut as_pieces = |stream: &Stream| {
            let (mut batch, mut rest) = (Batch::with_capacity(parts.len()), far.view_mut());
            for &[_, from, bytes] in &parts {
                let to;
                (to, rest) = rest.split_at_mut(8192)?;
                let source = if base == c_host {
                    host[from..][..bytes].into()
                } else {
                    forebay::Source::from(near.slice(from..from + bytes)?)
                };
                batch.add(to.slice_mut(..bytes)?, source)?;
            }
            stream.copy_batch(batch)
        };
        let pieces = pieces_from(base);
        race(format!("1,000 pieces of 4 KiB from {what}"), &mut as_pieces, &|| {
            copy_batch([c_stream, pieces.as_ptr() as usize, pieces.len(), 0, 0])
        })?;
    }

    let [extents, to_strides, from_strides] = &[[256usize; 3], [1, 256, 65536], [65536, 256, 1]];
    let shape =
        [3, extents.as_ptr() as usize, to_strides.as_ptr() as usize, from_strides.as_ptr() as usize, 4, 4];
    let (to, from, copy_shaped) = (
        Layout::strided(extents, to_strides)?,
        Layout::row_major(extents),
        c.function("forebay_copy_shaped")?,
    );
    let mut reversed =
        |stream: &Stream| stream.copy_shaped(far.cast_mut::<f32>()?, &to, near.cast::<f32>()?, &from);
    race("Reversing the axes of 256³ floats".to_owned(), &mut reversed, &|| {
        copy_shaped([c_stream, c_far, c_near, shape.as_ptr() as usize, 0])
    })
}
