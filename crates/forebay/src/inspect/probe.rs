//! Writing and reading check mode's pattern in memory on which no work is pending.

use std::ops::Range;
use std::sync::Arc;

use forebay_hal::{Backend, Pattern, StreamHandle};

use super::asan;
use crate::driver::{Driver, log_failure};
use crate::{Address, MemoryKind, Priority, Result};

/// As a float it is hugely negative, and as a pointer wild. Programs seldom write it.
const POISON: u8 = 0xFB;
const PIECE: u64 = 1 << 20;
const OPERATION: &str = "check memory";

/// # Safety
/// The stream is live, the device can address the memory, and the stream follows all other uses of it.
pub(super) unsafe fn queue_poison(
    backend: &dyn Backend,
    stream: StreamHandle,
    at: Range<u64>,
) -> forebay_hal::Result<()> {
    // SAFETY: the caller's promise.
    unsafe { backend.fill(stream, Address(at.start), at.end - at.start, pattern(POISON)) }
}

fn pattern(byte: u8) -> Pattern {
    Pattern::new(&[byte]).expect("one byte is a pattern")
}

fn first_other(bytes: &[u8]) -> Option<u64> {
    const CLEAN: [u8; 4096] = [POISON; 4096];
    let (index, page) =
        bytes.chunks(CLEAN.len()).enumerate().find(|(_, page)| **page != CLEAN[..page.len()])?;
    // The program may be changing it still.
    Some((index * CLEAN.len() + page.iter().position(|&byte| byte != POISON).unwrap_or(0)) as u64)
}

pub(super) struct Probe {
    driver: Arc<Driver>,
    is_on_host: bool,
    /// A stream that none of the program's work holds up, and a counter.
    on_device: Option<(StreamHandle, Address)>,
}

impl Probe {
    pub(super) fn new(driver: &Arc<Driver>, kind: MemoryKind) -> Self {
        Self { driver: Arc::clone(driver), is_on_host: driver.is_on_host(kind), on_device: None }
    }

    /// Takes what it needs of the device, before the pool can have taken everything.
    pub(super) fn prepare(&mut self) -> Result<Option<(StreamHandle, Address)>> {
        if !self.is_on_host && self.on_device.is_none() {
            self.on_device = Some(self.driver.call(OPERATION, |backend| {
                let (stream, bytes) = (backend.create_stream(Priority::default())?, counter_bytes(backend));
                let counter = backend.allocate(MemoryKind::Device, None, bytes);
                // SAFETY: the stream is new and unused.
                Ok((stream, counter.inspect_err(|_| _ = unsafe { backend.destroy_stream(stream) })?))
            })?);
        }
        Ok(self.on_device)
    }

    /// # Safety
    /// The memory is the pool's, no buffer has it, and no work on it is pending.
    pub(super) unsafe fn poison(&mut self, at: Range<u64>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let Some((stream, _)) = self.prepare()? else {
                self.on_host(at, |bytes| (*bytes).fill(POISON));
                return Ok(());
            };
            self.driver.call(OPERATION, |backend| {
                queue_poison(backend, stream, at).and_then(|()| backend.synchronize_stream(stream))
            })
        }
    }

    /// The address of the first byte that is not the pattern.
    ///
    /// # Safety
    /// As [`poison`](Self::poison).
    pub(super) unsafe fn first_change(&mut self, at: Range<u64>) -> Result<Option<u64>> {
        // SAFETY: the caller's promise, and the counter and the stream are this probe's alone.
        unsafe {
            let Some((stream, counter)) = self.prepare()? else {
                return Ok(self
                    .on_host(at.clone(), |bytes| first_other(&*bytes))
                    .map(|offset| at.start + offset));
            };
            self.driver.call(OPERATION, |backend| {
                let mut changes = [0u8; 8];
                backend.fill(stream, counter, 8, pattern(0))?;
                backend.count_differences(
                    stream,
                    counter,
                    Address(at.start),
                    at.end - at.start,
                    pattern(POISON),
                )?;
                backend.download(stream, changes.as_mut_ptr(), counter, 8)?;
                for start in at.clone().step_by(PIECE as usize).take_while(|_| changes != [0; 8]) {
                    let mut piece = vec![0; PIECE.min(at.end - start) as usize];
                    backend.download(stream, piece.as_mut_ptr(), Address(start), piece.len() as u64)?;
                    if let Some(offset) = first_other(&piece) {
                        return Ok(Some(start + offset));
                    }
                }
                Ok(None)
            })
        }
    }

    /// Lets the program have the memory again.
    ///
    /// # Safety
    /// The memory is the pool's.
    pub(super) unsafe fn allow(&self, at: Range<u64>) {
        if self.is_on_host {
            // SAFETY: the caller's promise.
            unsafe { asan::set_forbidden(at, false) };
        }
    }

    /// # Safety
    /// As [`poison`](Self::poison), and the host can address the memory.
    unsafe fn on_host<R>(&self, at: Range<u64>, access: impl FnOnce(*mut [u8]) -> R) -> R {
        // SAFETY: the caller's promise.
        unsafe {
            self.allow(at.clone());
            let result =
                access(std::ptr::slice_from_raw_parts_mut(at.start as *mut u8, (at.end - at.start) as usize));
            asan::set_forbidden(at, true);
            result
        }
    }
}

fn counter_bytes(backend: &dyn Backend) -> u64 {
    backend.properties().chunk_alignment.max(256)
}

impl Drop for Probe {
    fn drop(&mut self) {
        let (Some((stream, counter)), driver) = (self.on_device, Arc::clone(&self.driver)) else { return };
        self.driver.dispose(move || {
            // SAFETY: both are this probe's, and it has waited for all its work.
            log_failure(driver.call_behind_all_work(OPERATION, |backend| unsafe {
                backend.destroy_stream(stream).and(backend.free(
                    MemoryKind::Device,
                    counter,
                    counter_bytes(backend),
                ))
            }));
        });
    }
}
