//! Shaped copies and batches on the simulated device, done the slow and obvious way.

use forebay_hal::{Address, Axis, MOST_AXES, Piece, ShapedCopy, StreamHandle, Unit};

use super::State;
use super::backend::{Access, on_memory, require_multiples};
use super::memory::{Breach, Extents};

/// The bytes that one side of a copy touches, as if they lay back to back.
struct Touched {
    /// Each disjoint range's start, end, and place among the packed bytes.
    ranges: Vec<(u64, u64, usize)>,
    bytes: usize,
}

impl Touched {
    fn of(units: impl Iterator<Item = (Address, u64)>) -> Self {
        let mut units: Vec<_> = units.collect();
        units.sort_unstable();
        let mut touched = Touched { ranges: Vec::new(), bytes: 0 };
        for (Address(start), len) in units {
            match touched.ranges.last_mut() {
                Some((_, end, _)) if start <= *end => {
                    touched.bytes += (start + len - std::mem::replace(end, start + len)) as usize
                }
                _ => {
                    touched.ranges.push((start, start + len, touched.bytes));
                    touched.bytes += len as usize;
                }
            }
        }
        touched
    }

    fn accesses(&self, writes: bool) -> Vec<Access> {
        self.ranges.iter().map(|&(start, end, _)| (Address(start), end - start, writes)).collect()
    }

    fn packed(&self, Address(address): Address, len: u64) -> std::ops::Range<usize> {
        let (start, _, place) = self.ranges[self.ranges.partition_point(|range| range.1 <= address)];
        let place = place + (address - start) as usize;
        place..place + len as usize
    }
}

fn convert(unit: Unit, to: &mut [u8], from: &[u8]) {
    match unit {
        Unit::Bytes(_) => to.copy_from_slice(from),
        Unit::Widen => {
            to.copy_from_slice(&f64::from(f32::from_ne_bytes(from.as_chunks().0[0])).to_ne_bytes())
        }
        Unit::Narrow => to.copy_from_slice(&(f64::from_ne_bytes(from.as_chunks().0[0]) as f32).to_ne_bytes()),
    }
}

impl State {
    pub(super) fn queue_shaped(&mut self, stream: StreamHandle, copy: &ShapedCopy) -> Result<(), Breach> {
        let (unit, mut pairs) = (copy.unit(), Vec::new());
        let (written, read, axes) =
            copy.run().map_or((unit.written(), unit.read(), copy.axes()), |(run, outer)| (run, run, outer));
        Axis::for_each_index(axes, copy.to(), copy.from(), &mut |to, from| pairs.push((to, from)));
        pairs.iter().try_for_each(|(to, from)| {
            require_multiples(unit.written(), &[to.0]).and(require_multiples(unit.read(), &[from.0]))
        })?;
        let (to, from) = (
            Touched::of(pairs.iter().map(|pair| (pair.0, written))),
            Touched::of(pairs.iter().map(|pair| (pair.1, read))),
        );
        if copy.axes().len() > MOST_AXES || to.bytes as u64 != copy.bytes() {
            return Err(format!("{copy:?} has too many axes, or writes a byte twice"));
        }
        let accesses = [to.accesses(true), from.accesses(false)].concat();
        let make = move |extents: Vec<Extents>| {
            on_memory(move |memory| {
                let (destination, source) = extents.split_at(to.ranges.len());
                let (mut result, source) = (vec![0; to.bytes], memory.read(&source.concat()));
                for (at, of) in pairs {
                    convert(unit, &mut result[to.packed(at, written)], &source[from.packed(of, read)]);
                }
                memory.write(&destination.concat(), &result);
            })
        };
        self.queue_many(stream, accesses, make).map(drop)
    }

    pub(super) fn queue_pieces(&mut self, stream: StreamHandle, table: &[Piece]) -> Result<(), Breach> {
        if table.iter().any(|piece| piece.bytes > Piece::MOST_BYTES) {
            return Err("a piece is too long".to_owned());
        }
        let as_queued: Vec<u8> = table
            .iter()
            .flat_map(|piece| [piece.to.0, piece.from.0, piece.bytes])
            .flat_map(u64::to_ne_bytes)
            .collect();
        let ends =
            table.iter().flat_map(|piece| [(piece.to, piece.bytes, true), (piece.from, piece.bytes, false)]);
        let accesses =
            [(Address(table.as_ptr() as u64), as_queued.len() as u64, false)].into_iter().chain(ends);
        let make = move |extents: Vec<Extents>| {
            on_memory(move |memory| {
                assert!(memory.read(&extents[0]) == as_queued, "a table changed before its copies ran");
                for [to, from] in extents[1..].as_chunks().0 {
                    let bytes = memory.read(from);
                    memory.write(to, &bytes);
                }
            })
        };
        self.queue_many(stream, accesses, make).map(drop)
    }
}
