//! Copies that the host waits for, to and from any of its memory.

use super::WebGpu;
use super::memory::{Kind, Place, WORD, split_at_words};
use crate::cpu::{self, Stores};
use crate::{Address, Piece, Result, ShapedCopy, StreamHandle};

/// The most scratch that one takes.
const MOST_STAGED: u64 = 8 << 20;

/// # Safety
/// The host may read the one range and write the other now.
unsafe fn copy_now(to: Address, from: Address, bytes: u64) {
    // SAFETY: the caller's promise.
    unsafe { cpu::copy(&ShapedCopy::flat(Piece { to, from, bytes }), Stores::for_result(bytes)) }
}

impl WebGpu {
    /// # Safety
    /// As [`Backend::upload`](crate::Backend::upload).
    pub(super) unsafe fn write(&self, stream: StreamHandle, to: &Place, source: &[u8]) -> Result<()> {
        let (from, bytes) = (Address(source.as_ptr() as u64), source.len() as u64);
        // SAFETY: the caller's promise. The scratch is this call's, and each part has completed before the next.
        unsafe {
            let send = |(first, bytes): (u64, u64)| {
                (first..first + bytes).step_by(MOST_STAGED as usize).try_for_each(|skip| {
                    let (to, bytes) = (to.plus(skip), MOST_STAGED.min(first + bytes - skip));
                    let sent = self.on(stream, |operation| {
                        let stage =
                            operation.scratch(Kind::Mapped, bytes + to.offset % WORD)?.plus(to.offset % WORD);
                        copy_now(stage.mapped(), from + skip, bytes);
                        operation.copy(&to, &stage, bytes)
                    });
                    sent?.wait(&self.queue)
                })
            };
            let Some(mapped) = to.on_host() else { return send((0, bytes)) };
            // Another stream's kernel may be writing the rest of a word at either end.
            let [head, (skip, words), tail] = split_at_words(to.offset, bytes);
            self.stream(stream).end().wait(&self.queue)?;
            if words > 0 {
                copy_now(mapped + skip, from + skip, words);
            }
            send(head).and_then(|()| send(tail))
        }
    }

    /// # Safety
    /// As [`Backend::download`](crate::Backend::download).
    pub(super) unsafe fn read(
        &self,
        stream: StreamHandle,
        to: Address,
        from: &Place,
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise. The scratch is this call's, and each part has completed before it is read.
        unsafe {
            if let Some(mapped) = from.on_host() {
                return self.stream(stream).end().wait(&self.queue).map(|()| copy_now(to, mapped, bytes));
            }
            let (skew, most) = (from.offset % WORD, MOST_STAGED - WORD);
            let stage = self.scratch.take(&self.queue, Kind::Mapped, skew + bytes.min(most))?.plus(skew);
            (0..bytes).step_by(most as usize).try_for_each(|skip| {
                let (from, bytes) = (from.plus(skip), most.min(bytes - skip));
                self.on(stream, |operation| operation.copy_words_around(&stage, &from, bytes))?
                    .wait(&self.queue)?;
                copy_now(to + skip, stage.mapped(), bytes);
                Ok(())
            })
        }
    }
}
