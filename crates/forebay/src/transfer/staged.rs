//! Copies between pageable memory and the device, in *waves* through pinned stages. The host's threads
//! move one wave while the device moves another.

use std::collections::VecDeque;

use forebay_hal::cpu::{self, Stores};
use forebay_hal::{Piece, ShapedCopy, knob};

use super::route::queue_copy;
use super::staging::{LARGEST_STAGE, Stage};
use crate::memory::Use;
use crate::{Result, Stream};

/// Waves that a download keeps queued ahead of the one that the host is unpacking.
const WAVES_AHEAD: usize = 3;

/// Nothing overlaps with the first wave and the last, so there should be many. But each costs a driver call.
pub(super) fn wave_bytes(bytes: u64) -> u64 {
    (bytes / knob("WAVES", 8)).next_power_of_two().clamp(knob("WMIN", 512 << 10), knob("WMAX", LARGEST_STAGE))
}

/// The device reads a small stage soonest from the cache, and a large one from memory.
pub(super) fn stores_for_stage(bytes: u64) -> Stores {
    if bytes >= knob("UPNT", 128 << 10) { Stores::Streaming } else { Stores::Cached }
}

impl Stream {
    /// # Safety
    /// As [`transfer`](Self::transfer), with a source that the host may read now.
    pub(super) unsafe fn upload_staged(&self, written: Use<'_>, copy: &ShapedCopy) -> Result<()> {
        let is_direct = |piece: &Piece| {
            piece.bytes <= knob("UPDIRECT", 0)
                || self.driver().properties.copies_pageable_directly && piece.bytes > LARGEST_STAGE
        };
        if let Some(Piece { to, from, bytes }) = copy.as_flat().filter(is_direct) {
            // SAFETY: the caller's promise.
            return self.run_to_completion("upload", bytes, &[written], |backend| unsafe {
                backend.upload(
                    self.handle,
                    to,
                    std::slice::from_raw_parts(from.0 as *const u8, bytes as usize),
                )
            });
        }
        let (bytes, uses) = (copy.bytes(), [written]);
        self.timeline.require_not_capturing(self.handle)?;
        let _ordered = self.order("upload", &uses)?;
        for wave in copy.parts(wave_bytes(bytes)) {
            let stage = self.stage(wave.bytes())?;
            let (pack, send) = wave.through(stage.address);
            // SAFETY: the caller's promise; the stage is the host's until its copy is queued.
            unsafe {
                cpu::copy(&pack, stores_for_stage(bytes));
                self.driver().call(format_args!("upload {bytes} bytes"), |backend| {
                    queue_copy(backend, self.handle, &send)
                })?;
            }
            stage.note_queued(false)?;
        }
        Ok(())
    }

    /// # Safety
    /// As [`transfer`](Self::transfer), with a destination that the host may write now.
    pub(super) unsafe fn download_staged(&self, read: Use<'_>, copy: &ShapedCopy) -> Result<()> {
        let is_direct = |piece: &Piece| {
            piece.bytes <= knob("DOWNDIRECT", 64 << 10) || self.driver().properties.copies_pageable_directly
        };
        if let Some(Piece { to, from, bytes }) = copy.as_flat().filter(is_direct) {
            // SAFETY: the caller's promise.
            return self.run_to_completion("download", bytes, &[read], |backend| unsafe {
                backend.download(self.handle, to.0 as *mut u8, from, bytes)
            });
        }
        let (bytes, uses) = (copy.bytes(), [read]);
        self.timeline.require_not_capturing(self.handle)?;
        let ordered = self.order("download", &uses)?;
        let mut waves = copy.parts(wave_bytes(bytes)).peekable();
        let mut in_flight: VecDeque<(Stage<'_>, u64, ShapedCopy)> = VecDeque::new();
        loop {
            while let Some(wave) = waves.peek().filter(|_| in_flight.len() < WAVES_AHEAD) {
                let stage = if in_flight.is_empty() {
                    Some(self.stage(wave.bytes())?)
                } else {
                    self.try_stage(wave.bytes())?
                };
                let Some(stage) = stage else { break };
                let (fetch, unpack) = wave.through(stage.address);
                // SAFETY: the caller's promise; nothing else uses the stage.
                self.driver().call(format_args!("download {bytes} bytes"), |backend| unsafe {
                    queue_copy(backend, self.handle, &fetch)
                })?;
                let count = stage.note_queued(true)?;
                in_flight.push_back((stage, count, unpack));
                waves.next();
            }
            let Some((stage, count, unpack)) = in_flight.pop_front() else { break };
            cpu::wake_helpers(unpack.bytes());
            self.timeline.synchronize_to(count)?;
            // SAFETY: the caller's promise; the device has filled the stage.
            unsafe { cpu::copy(&unpack, Stores::for_result(bytes)) };
            stage.finish();
        }
        ordered.completed();
        Ok(())
    }
}
