//! The conformance cases. Each is named for the behaviour that it protects.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow};
use forebay::{Buffer, Device, HostPages, Pod, Pool, PoolOptions, Space, Stream, StreamOptions};

/// Defines the functions inside it, and lists them in `CASES`.
macro_rules! cases {
    ($($(#[$meta:meta])* fn $name:ident($device:ident: &Device) -> Result<()> $body:block)*) => {
        $($(#[$meta])* fn $name($device: &Device) -> Result<()> $body)*
        pub(super) const CASES: &[super::Case] = &[$(super::Case { name: stringify!($name), check: $name }),*];
    };
}

macro_rules! ensure_eq {
    ($found:expr, $wanted:expr) => {{
        let (found, wanted) = (&$found, &$wanted);
        anyhow::ensure!(
            found == wanted,
            "line {}: {} is {found:?}, not {wanted:?}",
            line!(),
            stringify!($found)
        );
    }};
}

macro_rules! ensure_fails {
    ($result:expr, $error:pat $(if $guard:expr)?) => {
        match $result {
            Err($error) $(if $guard)? => {}
            other => anyhow::bail!("line {}: {} gave {other:?}", line!(), stringify!($result)),
        }
    };
}

mod arenas;
mod buffers;
mod graphs;
mod inspection;
mod kernels;
mod mirrors;
mod ordering;
mod pipelines;
mod pools;
mod shapes;
mod spaces;
mod streams;
mod timers;
mod transfers;

/// One check of a device.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// The behaviour that it protects.
    pub name: &'static str,
    check: fn(&Device) -> Result<()>,
}

/// How a case that did not fail ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The device behaves as it should.
    Passed,
    /// The case needs something that the device says it lacks, for this reason.
    Unsupported(String),
}

impl Case {
    /// Runs it. Run one case at a time on a device.
    pub fn run(&self, device: &Device) -> Result<Verdict> {
        let checked = catch_unwind(AssertUnwindSafe(|| (self.check)(device)))
            .unwrap_or_else(|_| Err(anyhow!("it panicked")));
        let verdict = checked.map(|()| Verdict::Passed).or_else(|error| match error.downcast_ref() {
            Some(forebay::Error::Unsupported { reason, .. }) => Ok(Verdict::Unsupported(reason.to_string())),
            _ => Err(error),
        })?;
        Ok(device.synchronize().map(|()| verdict)?)
    }
}

/// Every case.
pub fn cases() -> impl Iterator<Item = Case> {
    [
        buffers::CASES,
        streams::CASES,
        ordering::CASES,
        pools::CASES,
        spaces::CASES,
        transfers::CASES,
        shapes::CASES,
        kernels::CASES,
        graphs::CASES,
        arenas::CASES,
        mirrors::CASES,
        pipelines::CASES,
        timers::CASES,
        inspection::CASES,
    ]
    .into_iter()
    .flatten()
    .copied()
}

/// The size that cases scale with, so that they move as many pages on every device.
pub(crate) fn grain(device: &Device) -> u64 {
    device.properties().page_granule.unwrap_or(4096)
}

/// Streams that share a new pool.
fn streams_of<const N: usize>(device: &Device, options: PoolOptions) -> Result<(Pool, [Stream; N])> {
    let pool = Pool::new(device, options)?;
    let options = StreamOptions { pool: Some(pool.clone()), ..StreamOptions::default() };
    let streams = (0..N).map(|_| device.stream_with(options.clone())).collect::<Result<Vec<_>, _>>()?;
    Ok((pool, streams.try_into().expect("there are N")))
}

/// A pool of each space that the device has, with room for 48 MiB.
fn pools_of_every_space(device: &Device) -> Result<Vec<Pool>> {
    let mut spaces = vec![
        Space::Device,
        Space::Pinned,
        Space::Host(HostPages::default()),
        Space::File(std::env::temp_dir()),
    ];
    spaces.extend(device.properties().has_managed_memory.then_some(Space::Managed));
    spaces.extend(cfg!(unix).then(|| Space::Shared { name: unique_name(), bytes: 48 << 20 }));
    spaces.into_iter().map(|space| pool_of(device, space)).collect()
}

fn pool_of(device: &Device, space: Space) -> Result<Pool> {
    Ok(Pool::new(device, PoolOptions { name: format!("{space:?}"), space, ..PoolOptions::default() })?)
}

fn unique_name() -> String {
    format!("forebay-{:x}", fastrand::u64(..))
}

fn random_bytes(random: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    random.fill(&mut bytes);
    bytes
}

fn buffer_of<T: Pod>(pool: &Pool, stream: &Stream, elements: &[T]) -> Result<Buffer<T>> {
    let mut buffer = pool.alloc(stream, elements.len())?;
    stream.upload_into(&mut buffer, elements)?;
    Ok(buffer)
}

fn ramp(len: usize) -> Vec<u32> {
    (0..len as u32).collect()
}

/// Fails unless `result` is an error with `words` in its message.
fn ensure_says<T, E: std::fmt::Display>(result: Result<T, E>, words: &str) -> Result<()> {
    let message = result.map_or_else(|error| error.to_string(), |_| "success".to_owned());
    if message.contains(words) { Ok(()) } else { Err(anyhow!("expected {words:?}, and got {message:?}")) }
}

fn limited(bytes: u64) -> PoolOptions {
    PoolOptions { limit: Some(bytes), ..PoolOptions::default() }
}

/// Waits for `source`, and fails unless every byte is `value`.
fn ensure_filled(stream: &Stream, source: &impl forebay::AsView<Element = u8>, value: u8) -> Result<()> {
    let wrong = stream.download(source)?.into_iter().enumerate().find(|&(_, byte)| byte != value);
    wrong.map_or(Ok(()), |(index, byte)| Err(anyhow!("byte {index} is {byte}, not {value}")))
}
