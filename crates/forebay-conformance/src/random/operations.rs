//! The operations of a random program. Each keeps the model true, even if it fails.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::ensure;
use forebay::{Batch, Layout, Result};
use forebay_hal::{Pattern, StreamHandle};

use super::model::Modelled;
use super::worker::{STREAMS, Worker};

impl Worker<'_> {
    fn some_len(&mut self) -> usize {
        let most =
            (3 * self.commons.program.grain as usize) >> self.random.choice([0, 0, 1, 2, 4, 8]).unwrap_or(0);
        self.random.usize(..=most)
    }

    fn some_of(&mut self, len: usize) -> Range<usize> {
        let (a, b) = (self.random.usize(..=len), self.random.usize(..=len));
        if self.random.bool() { 0..len } else { a.min(b)..a.max(b) }
    }

    /// Another buffer, or by chance the same one, and elements that both have.
    fn partner_of(&mut self, index: usize) -> (usize, Range<usize>) {
        let other = self.random.usize(..self.buffers.len());
        (other, self.some_of(self.buffers[index].buffer.len().min(self.buffers[other].buffer.len())))
    }

    fn count_checked(&self, elements: usize) {
        self.commons.tally.checked_bytes.fetch_add(4 * elements as u64, Relaxed);
    }

    pub(super) fn allocate(&mut self, stream: usize) -> Result<()> {
        let len = self.some_len();
        self.buffers.push(Modelled::new(self.streams[stream].alloc(len)?));
        let first_user = if self.random.u8(..4) == 0 { self.random.usize(..STREAMS) } else { stream };
        self.fill(first_user, self.buffers.len() - 1)
    }

    pub(super) fn fill(&mut self, stream: usize, index: usize) -> Result<()> {
        let (range, value) = (self.some_of(self.buffers[index].buffer.len()), self.random.u32(..));
        self.buffers[index].write(range.clone(), [(range.clone(), value)], |to| {
            self.streams[stream].fill(&mut to.buffer.slice_mut(range)?, value)
        })
    }

    pub(super) fn copy(&mut self, stream: usize, index: usize) -> Result<()> {
        let (other, range) = self.partner_of(index);
        let Ok([to, from]) = self.buffers.get_disjoint_mut([index, other]) else { return Ok(()) };
        to.write(range.clone(), from.values(range.clone()), |to| {
            self.streams[stream].copy(&mut to.buffer.slice_mut(range.clone())?, &from.buffer.slice(range)?)
        })
    }

    /// Adds one buffer to another with a kernel.
    pub(super) fn add(&mut self, stream: usize, index: usize) -> Result<()> {
        let (other, range) = self.partner_of(index);
        let (Some(axpy), Ok([to, from])) =
            (self.commons.program.axpy, self.buffers.get_disjoint_mut([index, other]))
        else {
            return Ok(());
        };
        let sums = |(part, y): (Range<usize>, u32)| {
            from.values(part).into_iter().map(move |(part, x)| (part, y.wrapping_add(x)))
        };
        to.write(range.clone(), to.values(range.clone()).into_iter().flat_map(sums), |to| {
            let (x, mut y) = (from.buffer.slice(range.clone())?, to.buffer.slice_mut(range)?);
            axpy.queue(&self.streams[stream], 1, &x, &mut y)
        })
    }

    pub(super) fn resize(&mut self, stream: usize, index: usize) -> Result<()> {
        let (len, value, old) = (self.some_len(), self.random.u32(..), self.buffers[index].buffer.len());
        self.buffers[index].graph = None;
        self.buffers[index].write(len.min(old)..len.max(old), [(old..len, value)], |to| {
            self.streams[stream].resize(&mut to.buffer, len, value)
        })
    }

    /// Fills scratch on one stream and copies it out on another.
    pub(super) fn fill_through_scratch(&mut self, stream: usize, index: usize) -> Result<()> {
        let range =
            self.some_of(self.buffers[index].buffer.len().min(self.commons.program.grain as usize / 2));
        let (stream, other) = (&self.streams[stream], &self.streams[self.random.usize(..STREAMS)]);
        let value = self.random.u32(..);
        self.buffers[index].write(range.clone(), [(range.clone(), value)], |to| {
            self.commons.arena.batch(stream, |batch| {
                let mut scratch = batch.alloc("scratch", range.len())?;
                stream.fill(&mut scratch, value)?;
                other.copy(&mut to.buffer.slice_mut(range)?, &scratch)
            })
        })
    }

    /// The graph fills a buffer of its own on a fork, and copies it out.
    pub(super) fn capture(&mut self, stream: usize, index: usize) -> Result<()> {
        let (range, value) = (self.some_of(self.buffers[index].buffer.len()), self.random.u32(..));
        let Modelled { buffer, graph, .. } = &mut self.buffers[index];
        if !range.is_empty() {
            let (captured, ()) = self.streams[stream].capture("fill", |stream| {
                let mut between = stream.alloc(range.len())?;
                stream.fork()?.fill(&mut between, value)?;
                stream.copy(&mut buffer.slice_mut(range.clone())?, &between)
            })?;
            *graph = Some((captured, range, value));
        }
        Ok(())
    }

    pub(super) fn replay(&mut self, stream: usize) -> Result<()> {
        let filled = |(index, to): (usize, &Modelled)| {
            to.graph.as_ref().map(|(_, range, value)| (index, range.clone(), *value))
        };
        let graphs: Vec<_> = self.buffers.iter().enumerate().filter_map(filled).collect();
        let Some((index, range, value)) = self.random.choice(graphs) else { return Ok(()) };
        self.buffers[index].write(range.clone(), [(range, value)], |Modelled { buffer, graph, .. }| {
            self.streams[stream].replay(&mut graph.as_mut().expect("it was chosen for that").0, buffer)
        })
    }

    pub(super) fn check(&mut self, stream: usize, index: usize) -> Result<()> {
        let modelled = &self.buffers[index];
        for (range, value) in modelled.values(0..modelled.buffer.len()) {
            let part = modelled.buffer.slice(range)?;
            self.streams[stream].count_differences(&mut self.mismatches[stream], &part, value)?;
            self.count_checked(part.len());
        }
        Ok(())
    }

    pub(super) fn download(&mut self, stream: usize, index: usize) -> anyhow::Result<()> {
        let modelled = &self.buffers[index];
        let found = self.streams[stream].download(&modelled.buffer)?;
        for (range, value) in modelled.values(0..found.len()) {
            self.count_checked(range.len());
            ensure!(found[range].iter().all(|&element| element == value), "a download holds wrong data");
        }
        Ok(())
    }

    /// Every element differs, so this also sees one that lands in the wrong place.
    pub(super) fn transpose_and_return(&mut self, stream: usize) -> anyhow::Result<()> {
        let (len, first) = (self.some_len() / 4, self.random.u32(..));
        let rows = self.random.usize(1..=2 * len.isqrt() + 1);
        let (columns, cut) = (len / rows, self.random.usize(..=len / rows * rows));
        let [up, across, down] =
            [stream, self.random.usize(..STREAMS), stream].map(|index| &self.streams[index]);
        let element = |index: usize| first.wrapping_add(index as u32);
        let sent = up.upload(&Vec::from_iter((0..rows * columns).map(element)))?;
        let mut turned = across.alloc::<u32>(sent.len())?;
        across.copy_shaped(
            &mut turned,
            &Layout::column_major(&[rows, columns]),
            &sent,
            &Layout::row_major(&[rows, columns]),
        )?;
        drop(sent);
        let (mut found, mut batch) = (vec![0; turned.len()], Batch::new());
        batch.add_parts(&mut found, &turned, [(0, 0, cut), (cut, cut, turned.len() - cut)])?;
        down.copy_batch(batch)?;
        self.count_checked(found.len());
        let wanted =
            (0..columns).flat_map(|column| (0..rows).map(move |row| element(row * columns + column)));
        ensure!(found.into_iter().eq(wanted), "a transposed array of {rows} by {columns} holds wrong data");
        Ok(())
    }

    /// Writes a new buffer behind Forebay's back and drops it at once, as a C library might.
    pub(super) fn scribble_unseen(&mut self, stream: usize) -> Result<()> {
        let len = self.some_len().max(1);
        let (stream, device) = (&self.streams[stream], self.commons.program.device);
        let (buffer, native) = (stream.alloc::<u32>(len)?, StreamHandle(stream.native().0 as u64));
        let pattern = Pattern::new(&[0xEE]).expect("one byte");
        // SAFETY: the buffer was allocated on this exposed stream, so its reuse follows this work.
        let filled = unsafe { device.backend().fill(native, buffer.address(), 4 * len as u64, pattern) };
        filled.map_err(|cause| forebay::Error::Driver {
            operation: "scribble".into(),
            device: device.name().into(),
            cause: cause.into(),
        })
    }
}
