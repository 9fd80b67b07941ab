//! Copies of strided boxes, in the one simplified form that every back end takes.

use smallvec::SmallVec;

use crate::Address;

/// The most axes that a copy has once it is simplified.
pub const MOST_AXES: usize = 16;
const WIDEST_UNIT: u64 = 16;

/// One contiguous copy of a batch. Kernels read this layout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Piece {
    /// The first byte written.
    pub to: Address,
    /// The first byte read.
    pub from: Address,
    /// The length.
    pub bytes: u64,
}

impl Piece {
    /// Back ends give each piece of a table to one group of threads, so none is longer than this.
    pub const MOST_BYTES: u64 = 16 << 10;
}

/// What a copy does at each index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Copies this many bytes.
    Bytes(u64),
    /// Turns an `f32` into an `f64`.
    Widen,
    /// Rounds an `f64` to the nearest `f32`.
    Narrow,
}

impl Unit {
    /// The bytes written.
    pub fn written(self) -> u64 {
        match self {
            Unit::Bytes(bytes) => bytes,
            Unit::Widen => 8,
            Unit::Narrow => 4,
        }
    }

    /// The bytes read.
    pub fn read(self) -> u64 {
        match self {
            Unit::Bytes(bytes) => bytes,
            Unit::Widen => 4,
            Unit::Narrow => 8,
        }
    }
}

/// One axis of a copy. Strides are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The number of indices.
    pub len: u64,
    /// The destination's stride.
    pub to: u64,
    /// The source's stride. Zero repeats the source.
    pub from: u64,
}

/// A copy of a box of units.
///
/// Axes run from the destination's innermost out. None has a length below two, and no two could be
/// one. A unit of bytes is the largest power of two, up to 16, that divides every address and stride.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShapedCopy {
    to: Address,
    from: Address,
    unit: Unit,
    axes: SmallVec<Axis, 4>,
}

impl ShapedCopy {
    /// Simplifies a copy whose axes, in any order, are not empty.
    pub fn new(to: Address, from: Address, unit: Unit, axes: impl IntoIterator<Item = Axis>) -> Self {
        let bytes_of_unit =
            if let Unit::Bytes(len) = unit { Some(Axis { len, to: 1, from: 1 }) } else { None };
        let mut axes: SmallVec<Axis, 4> =
            bytes_of_unit.into_iter().chain(axes).filter(|axis| axis.len > 1).collect();
        axes.sort_by_key(|axis| axis.to);
        axes.dedup_by(|outer, inner| {
            let continues = (outer.to, outer.from) == (inner.to * inner.len, inner.from * inner.len);
            inner.len *= if continues { outer.len } else { 1 };
            continues
        });
        let unit = match (bytes_of_unit, axes.split_first_mut()) {
            (None, _) => unit,
            (Some(_), Some((run @ Axis { to: 1, from: 1, .. }, outer))) => {
                let bits = outer
                    .iter()
                    .fold(WIDEST_UNIT | to.0 | from.0 | run.len, |bits, axis| bits | axis.to | axis.from);
                let width = 1 << bits.trailing_zeros();
                *run = Axis { len: run.len / width, to: width, from: width };
                axes.retain(|axis| axis.len > 1);
                Unit::Bytes(width)
            }
            (Some(_), _) => Unit::Bytes(1),
        };
        Self { to, from, unit, axes }
    }

    /// A contiguous copy, not empty.
    pub fn flat(piece: Piece) -> Self {
        Self::new(piece.to, piece.from, Unit::Bytes(piece.bytes), [])
    }

    /// The first byte written.
    pub fn to(&self) -> Address {
        self.to
    }

    /// The first byte read.
    pub fn from(&self) -> Address {
        self.from
    }

    /// What happens at each index.
    pub fn unit(&self) -> Unit {
        self.unit
    }

    /// The axes, from the destination's innermost out.
    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    /// The bytes written.
    pub fn bytes(&self) -> u64 {
        self.axes.iter().fold(self.unit.written(), |bytes, axis| bytes * axis.len)
    }

    /// The bytes from the first written to the last, and from the first read to the last.
    pub fn hulls(&self) -> [u64; 2] {
        self.axes.iter().fold([self.unit.written(), self.unit.read()], |[written, read], axis| {
            [written + (axis.len - 1) * axis.to, read + (axis.len - 1) * axis.from]
        })
    }

    /// The same copy between other addresses.
    pub fn moved(&self, to: Address, from: Address) -> Self {
        Self::new(to, from, self.unit, self.axes.iter().copied())
    }

    /// The same as one piece, if it is contiguous on both sides.
    pub fn as_flat(&self) -> Option<Piece> {
        self.run().filter(|(_, outer)| outer.is_empty()).map(|(bytes, _)| Piece {
            to: self.to,
            from: self.from,
            bytes,
        })
    }

    /// For a copy without conversion: the bytes that are contiguous on both sides, and the other axes.
    pub fn run(&self) -> Option<(u64, &[Axis])> {
        let Unit::Bytes(width) = self.unit else { return None };
        Some(match self.axes.split_first() {
            Some((inner, outer)) if (inner.to, inner.from) == (width, width) => (inner.len * width, outer),
            _ => (width, &self.axes),
        })
    }

    /// The source's innermost axis, if that is not the destination's. Such a copy wants tiles.
    pub fn transposed_axis(&self) -> Option<usize> {
        let moving = self.axes.iter().enumerate().filter(|(_, axis)| axis.from > 0);
        moving
            .min_by_key(|(_, axis)| axis.from)
            .map(|(index, _)| index)
            .filter(|&index| index > 0 && self.axes[0].from > 0)
    }

    /// Splits it into boxes that write at most `most_bytes`, which is 16 or more. Each keeps runs as long as
    /// it can on both sides.
    pub fn parts(&self, most_bytes: u64) -> impl Iterator<Item = ShapedCopy> + use<> {
        let reach = |axis: &Axis| axis.len * if axis.from == 0 { axis.to } else { axis.to.min(axis.from) };
        self.split(move |part| part.bytes() > most_bytes, reach)
    }

    /// Splits it into boxes whose [`hulls`](Self::hulls) have at most `most_bytes`, which is 16 or more.
    pub fn parts_within(&self, most_bytes: u64) -> impl Iterator<Item = ShapedCopy> + use<> {
        let reach = |axis: &Axis| (axis.len - 1) * axis.to.max(axis.from);
        self.split(move |part| part.hulls().into_iter().any(|bytes| bytes > most_bytes), reach)
    }

    /// Halves each box that is too large along the axis with the greatest `reach`.
    fn split<L: Fn(&Self) -> bool>(
        &self,
        is_too_large: L,
        reach: fn(&Axis) -> u64,
    ) -> impl Iterator<Item = ShapedCopy> + use<L> {
        let mut pending: SmallVec<ShapedCopy, 2> = [self.clone()].into_iter().collect();
        std::iter::from_fn(move || {
            let mut part = pending.pop()?;
            while is_too_large(&part) {
                let splittable = (0..part.axes.len()).filter(|&index| part.axes[index].len > 1);
                let index = splittable.max_by_key(|&index| reach(&part.axes[index])).expect("one unit fits");
                let axis = part.axes[index];
                // Whole cache lines and tiles on each side of the cut.
                let front = if axis.len >= 128 { (axis.len / 2).next_multiple_of(64) } else { axis.len / 2 };
                let mut back = ShapedCopy {
                    to: part.to + front * axis.to,
                    from: part.from + front * axis.from,
                    ..part.clone()
                };
                (part.axes[index].len, back.axes[index].len) = (front, axis.len - front);
                pending.push(back);
            }
            Some(Self::new(part.to, part.from, part.unit, part.axes))
        })
    }

    /// Two copies that do the same by way of [`bytes`](Self::bytes) packed bytes at `middle`. The first
    /// does all transposing and converting.
    pub fn through(&self, middle: Address) -> (ShapedCopy, ShapedCopy) {
        let packed = || {
            self.axes.iter().scan(self.unit.written(), |stride, &axis| {
                Some((axis, std::mem::replace(stride, *stride * axis.len)))
            })
        };
        (
            Self::new(middle, self.from, self.unit, packed().map(|(axis, to)| Axis { to, ..axis })),
            Self::new(
                self.to,
                middle,
                Unit::Bytes(self.unit.written()),
                packed().map(|(axis, from)| Axis { from, ..axis }),
            ),
        )
    }
}

impl Axis {
    /// Calls `visit` with both addresses at each index of `axes`, the first axis fastest.
    #[inline]
    pub fn for_each_index(
        axes: &[Axis],
        to: Address,
        from: Address,
        visit: &mut impl FnMut(Address, Address),
    ) {
        match axes {
            [] => visit(to, from),
            [axis] => (0..axis.len).for_each(|index| visit(to + index * axis.to, from + index * axis.from)),
            [inner @ .., axis] => {
                (0..axis.len).for_each(|index| {
                    Self::for_each_index(inner, to + index * axis.to, from + index * axis.from, visit)
                });
            }
        }
    }
}
