//! How a shaped copy maps onto blocks and threads. The structures mirror those in `builtin.cu` and `shaped.wgsl`.

use bytemuck::{Pod, Zeroable};

use super::BLOCK_THREADS;
use crate::{MOST_AXES, ShapedCopy, Unit};

/// Kernels index in 31 bits, so a longer copy is launched in parts.
const MOST_UNITS: u64 = (1 << 31) - 1;
const UNITS_IN_STRIDED_BLOCK: u32 = 4 * BLOCK_THREADS;
const TILE_BYTES: u64 = 16 << 10;
const MOST_TILE_UNITS: u64 = 4096;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Divisor {
    value: u32,
    magic: u32,
    shift: u32,
}

impl Divisor {
    fn new(value: u64) -> Self {
        let shift = value.next_power_of_two().ilog2();
        Self { value: value as u32, magic: ((((1 << shift) - value) << 32) / value + 1) as u32, shift }
    }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Axis {
    to: u64,
    from: u64,
    len: Divisor,
    padding: u32,
}

impl From<crate::Axis> for Axis {
    fn from(axis: crate::Axis) -> Self {
        Self { to: axis.to, from: axis.from, len: Divisor::new(axis.len), padding: 0 }
    }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct IndexBox {
    to: u64,
    from: u64,
    count: u32,
    rank: u32,
    axes: [Axis; MOST_AXES],
}

impl IndexBox {
    fn new(axes: impl Iterator<Item = crate::Axis>) -> Self {
        let mut indices = Self { count: 1, ..Self::default() };
        for axis in axes {
            indices.axes[indices.rank as usize] = axis.into();
            indices.rank += 1;
            indices.count *= axis.len as u32;
        }
        indices
    }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tile {
    inner: Axis,
    across: Axis,
    inner_total: u32,
    across_total: u32,
    inner_axis: u32,
    padding: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Method {
    Strided,
    Tiled,
    FullTiled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ShapedKernel(Method, Unit);

impl ShapedKernel {
    #[cfg(any(feature = "cuda", feature = "hip", all(test, feature = "wgpu")))]
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let units = [1, 2, 4, 8, 16].map(Unit::Bytes).into_iter().chain([Unit::Widen, Unit::Narrow]);
        let all = units.flat_map(|unit| {
            [Method::Strided, Method::Tiled, Method::FullTiled].map(|method| Self(method, unit))
        });
        all.filter(|&Self(method, unit)| method != Method::FullTiled || full_tile(unit).is_some())
    }

    #[cfg(any(feature = "cuda", feature = "hip", feature = "opencl"))]
    pub(crate) fn name(self) -> String {
        let method = match self.0 {
            Method::Strided => "strided",
            Method::Tiled => "tiled",
            Method::FullTiled => "full_tiled",
        };
        match self.1 {
            Unit::Bytes(width) => format!("{method}_{width}"),
            Unit::Widen => format!("{method}_widen"),
            Unit::Narrow => format!("{method}_narrow"),
        }
    }
}

#[cfg(feature = "wgpu")]
impl ShapedKernel {
    pub(crate) fn unit(self) -> Unit {
        self.1
    }

    pub(crate) fn is_tiled(self) -> bool {
        self.0 != Method::Strided
    }

    pub(crate) fn fixed_tile(self) -> Option<(u64, u64)> {
        full_tile(self.1).filter(|_| self.0 == Method::FullTiled)
    }

    /// Room for its largest tile. The odd pitch adds half to one that is two across.
    pub(crate) fn held_units(self) -> u64 {
        self.fixed_tile().map_or(tile_units(self.1) * 3 / 2, |(inner, across)| inner * (across + 1))
    }
}

/// One launch. After its bases, the kernel takes `indices` and `tile`.
pub(crate) struct Geometry {
    pub(crate) kernel: ShapedKernel,
    pub(crate) blocks: u32,
    pub(crate) indices: IndexBox,
    pub(crate) tile: Tile,
}

/// The extents that a unit's kernel with fixed tiles was compiled for.
fn full_tile(unit: Unit) -> Option<(u64, u64)> {
    match unit {
        Unit::Bytes(4) => Some((64, 64)),
        Unit::Bytes(8) => Some((64, 32)),
        Unit::Bytes(16) => Some((32, 32)),
        _ => None,
    }
}

fn tile_units(unit: Unit) -> u64 {
    (TILE_BYTES / unit.read().max(unit.written())).min(MOST_TILE_UNITS)
}

impl Geometry {
    /// The launches for `copy`, whose first bytes lie at these offsets from the two bases.
    pub(crate) fn parts(copy: &ShapedCopy, [to, from]: [u64; 2]) -> impl Iterator<Item = Self> {
        copy.parts(MOST_UNITS * copy.unit().written()).map(move |part| {
            let mut geometry = Self::of(&part);
            geometry.indices.to = to + (part.to().0 - copy.to().0);
            geometry.indices.from = from + (part.from().0 - copy.from().0);
            geometry
        })
    }

    /// `copy` has at most [`MOST_UNITS`].
    fn of(copy: &ShapedCopy) -> Self {
        copy.transposed_axis().and_then(|across| Self::tiled(copy, across)).unwrap_or_else(|| {
            let indices = IndexBox::new(copy.axes().iter().copied());
            Self {
                kernel: ShapedKernel(Method::Strided, copy.unit()),
                blocks: indices.count.div_ceil(UNITS_IN_STRIDED_BLOCK),
                indices,
                tile: Tile::default(),
            }
        })
    }

    /// `None` if a tile would leave most of its block idle.
    fn tiled(copy: &ShapedCopy, across_index: usize) -> Option<Self> {
        let (unit, inner, across) = (copy.unit(), copy.axes()[0], copy.axes()[across_index]);
        let (method, (inner_len, across_len)) = match full_tile(unit) {
            Some(full) if inner.len >= full.0 && across.len >= full.1 => (Method::FullTiled, full),
            _ => {
                // Square if both axes allow; otherwise the long axis takes what the short one leaves.
                let units = tile_units(unit);
                let in_warps = |len: u64| if len > 32 { len / 32 * 32 } else { len };
                let across_len = across.len.min(in_warps(units / inner.len.min(64)));
                (Method::Tiled, (inner.len.min(in_warps(units / across_len)), across_len))
            }
        };
        let in_tiles = |axis: crate::Axis, len: u64| crate::Axis {
            len: axis.len.div_ceil(len),
            to: axis.to * len,
            from: axis.from * len,
        };
        let others = copy.axes().iter().enumerate().filter(|&(index, _)| index != 0 && index != across_index);
        // Unaligned rows share lines with the next tile. With a far shorter axis first, both of a tile's
        // neighbours run while those lines are still in the cache.
        let mut steps = [in_tiles(inner, inner_len), in_tiles(across, across_len)];
        let inner_axis = usize::from(steps[1].len * 4 < steps[0].len);
        steps.swap(0, inner_axis);
        let indices = IndexBox::new(steps.into_iter().chain(others.map(|(_, &axis)| axis)));
        let tile = Tile {
            inner: crate::Axis { len: inner_len, ..inner }.into(),
            across: crate::Axis { len: across_len, ..across }.into(),
            inner_total: inner.len as u32,
            across_total: across.len as u32,
            inner_axis: inner_axis as u32,
            padding: 0,
        };
        (inner_len * across_len >= BLOCK_THREADS.into()).then_some(Self {
            kernel: ShapedKernel(method, unit),
            blocks: indices.count,
            indices,
            tile,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_divisor_is_exact_for_every_31_bit_number() {
        for value in (1..300).chain([701, 65_537, 20_000_000, 1 << 30, MOST_UNITS]) {
            let Divisor { magic, shift, .. } = Divisor::new(value);
            let last_multiple = MOST_UNITS / value * value;
            for n in [0, 1, value - 1, value, last_multiple - 1, last_multiple, MOST_UNITS] {
                let high = ((n * u64::from(magic)) >> 32) as u32;
                assert_eq!(u64::from((high + n as u32) >> shift), n / value, "{n} / {value}");
            }
        }
    }
}
