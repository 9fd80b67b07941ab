//! Copies, fills and comparisons of any bytes, from commands that take only whole words of two buffers, and kernels
//! whose bindings have a limit.
//!
//! The caller of each `unsafe` method promises that its places have the bytes that it touches, and that the stream's
//! order is all that they need.

use bytemuck::{bytes_of, cast_slice};

use super::builtin::{BYTES_OF_BLOCK, Builtin};
use super::command::Command;
use super::host_steps::MOST_PACKED;
use super::memory::{Kind, Place, WORD, split_at_words};
use super::operation::Operation;
use super::pieces::piece;
use crate::builtin::Geometry;
use crate::cpu;
use crate::{Address, Pattern, Piece, Result, ShapedCopy};

/// Below this, one kernel is cheaper than a command and a kernel for the ends.
const LEAST_SPLIT: u64 = 64 << 10;
/// From here on a kernel beats the command, which on NVIDIA reaches a quarter of the memory's bandwidth.
const LEAST_FOR_KERNEL: u64 = 4 << 20;
/// A flat copy is cut into about this many pieces, which fills a device.
const PIECES_OF_COPY: u64 = 4096;

impl Operation<'_> {
    pub(super) unsafe fn copy(&mut self, to: &Place, from: &Place, bytes: u64) -> Result<()> {
        let part = |(skip, bytes): (u64, u64)| piece(to.offset + skip, from.offset + skip, bytes);
        let [head, words, tail] = split_at_words(to.offset, bytes);
        let is_in_step = to.offset % WORD == from.offset % WORD;
        // SAFETY: the caller's promise.
        unsafe {
            if to.is_foreign() || from.is_foreign() {
                return self.copy_by_host(to, from, &ShapedCopy::flat(part((0, bytes))));
            } else if !is_in_step || words.1 < bytes && bytes < LEAST_SPLIT {
                let most = (bytes / PIECES_OF_COPY).next_power_of_two().clamp(512, Piece::MOST_BYTES);
                // Cuts fall between words, so that only the two ends are parts of one.
                let cuts = (head.1..bytes).step_by(most as usize).map(|skip| (skip, most.min(bytes - skip)));
                return self.copy_pieces(to, from, [head].into_iter().chain(cuts).map(part).collect());
            }
            let is_on_device = [to, from].iter().all(|place| place.storage.kind == Kind::Device);
            if std::ptr::eq(&*to.storage, &*from.storage)
                || is_on_device && bytes >= LEAST_FOR_KERNEL && !self.gpu.properties.is_software
            {
                self.copy_with_kernel(to, from, &ShapedCopy::flat(part(words)))?;
            } else {
                self.push(Command::Copy { to: to.plus(words.0), from: from.plus(words.0), bytes: words.1 });
            }
            if words.1 < bytes { self.copy_pieces(to, from, vec![part(head), part(tail)]) } else { Ok(()) }
        }
    }

    /// Both lie equally far into a word, and the rest of the destination's end words is of no value.
    pub(super) unsafe fn copy_words_around(&mut self, to: &Place, from: &Place, bytes: u64) -> Result<()> {
        let skew = from.offset % WORD;
        let [to, from] = [to, from].map(|place| place.at(place.offset - skew));
        // SAFETY: the caller's promise; a buffer is whole words.
        unsafe { self.copy(&to, &from, (skew + bytes).next_multiple_of(WORD)) }
    }

    /// `to` and `from` are the copy's first bytes.
    pub(super) unsafe fn copy_shaped(&mut self, to: &Place, from: &Place, copy: &ShapedCopy) -> Result<()> {
        let copy = copy.moved(Address(to.offset), Address(from.offset));
        let writes_parts_of_words = to.is_the_hosts() && copy.unit().written() < WORD;
        // SAFETY: the caller's promise.
        unsafe {
            match copy.as_flat() {
                Some(Piece { bytes, .. }) => self.copy(to, from, bytes),
                None if to.is_foreign() || from.is_foreign() || writes_parts_of_words => {
                    self.copy_by_host(to, from, &copy)
                }
                None => self.copy_with_kernel(to, from, &copy),
            }
        }
    }

    /// The copy's addresses are offsets in the buffers of `to` and `from`.
    unsafe fn copy_with_kernel(&mut self, to: &Place, from: &Place, copy: &ShapedCopy) -> Result<()> {
        for part in copy.parts_within(self.reach()) {
            let [written, read] = part.hulls();
            let (destination, to_skew) = self.bind_around(&to.at(part.to().0), written);
            let (source, from_skew) = self.bind_around(&from.at(part.from().0), read);
            for Geometry { kernel, blocks, indices, tile } in Geometry::parts(&part, [to_skew, from_skew]) {
                // The padding puts the axes where a uniform must have them.
                let geometry = self.value(&[&[0; 8], bytes_of(&indices), bytes_of(&tile)].concat())?;
                self.run_builtin(
                    Builtin::Shaped(kernel),
                    blocks,
                    [destination.clone(), source.clone(), geometry],
                )?;
            }
        }
        Ok(())
    }

    pub(super) unsafe fn fill(&mut self, to: &Place, bytes: u64, pattern: Pattern) -> Result<()> {
        if to.is_foreign() {
            let start = to.mapped();
            // SAFETY: the caller's promise.
            self.on_host(move || unsafe { cpu::fill(start, bytes, pattern) });
            return Ok(());
        }
        let [head, (skip, words), tail] = split_at_words(to.offset, bytes);
        if pattern.word() != 0 {
            self.for_each_run(Builtin::Fill, None, &to.plus(skip), words, pattern)?;
        } else if words > 0 {
            self.push(Command::Clear { to: to.plus(skip), bytes: words });
        }
        if words == bytes {
            return Ok(());
        }
        let element = self.scratch(Kind::Values, WORD)?;
        // SAFETY: the scratch is this operation's, and each end begins at a whole element.
        unsafe {
            (element.mapped().0 as *mut u32).write(pattern.word());
            self.copy_pieces(
                to,
                &element,
                [head, tail].map(|(skip, bytes)| piece(to.offset + skip, 0, bytes)).to_vec(),
            )
        }
    }

    pub(super) unsafe fn count_differences(
        &mut self,
        counter: &Place,
        source: &Place,
        bytes: u64,
        pattern: Pattern,
    ) -> Result<()> {
        // SAFETY: the caller's promise. The parts take turns with the scratch, in the stream's order.
        unsafe {
            let sum = if counter.is_foreign() { self.scratch(Kind::Device, 8)? } else { counter.clone() };
            if counter.is_foreign() {
                self.copy(&sum, counter, 8)?;
            }
            if source.is_foreign() {
                let near = self.scratch(Kind::Mapped, bytes.min(MOST_PACKED))?;
                for skip in (0..bytes).step_by(MOST_PACKED as usize) {
                    let bytes = MOST_PACKED.min(bytes - skip);
                    self.copy_on_host(&near, source, ShapedCopy::flat(piece(0, source.offset + skip, bytes)));
                    self.for_each_run(Builtin::CountDifferences, Some(&sum), &near, bytes, pattern)?;
                }
            } else {
                self.for_each_run(Builtin::CountDifferences, Some(&sum), source, bytes, pattern)?;
            }
            if counter.is_foreign() { self.copy(counter, &sum, 8) } else { Ok(()) }
        }
    }

    fn for_each_run(
        &mut self,
        builtin: Builtin,
        counter: Option<&Place>,
        start: &Place,
        bytes: u64,
        pattern: Pattern,
    ) -> Result<()> {
        let reach = self.reach();
        (0..bytes).step_by(reach as usize).try_for_each(|skip| {
            let bytes = reach.min(bytes - skip);
            let (run, first) = self.bind_around(&start.plus(skip), bytes);
            let (written, counter) =
                counter.map_or_else(|| (run.clone(), 0), |counter| self.bind_around(counter, 8));
            let values = [first, first + bytes, pattern.word().into(), pattern.width(), counter]
                .map(|value| value as u32);
            let blocks = (first % WORD + bytes).div_ceil(BYTES_OF_BLOCK) as u32;
            self.run_builtin(builtin, blocks, [written, run, self.value(cast_slice(&values))?])
        })
    }
}
