use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use forebay::{ConvertTo, Destination, Device, Error, Layout, Pod, Pool, Source, Stream};

use super::{buffer_of, pools_of_every_space};

/// A layout, described twice: for Forebay, and for the naive loop.
#[derive(Debug)]
struct Placed {
    offset: usize,
    strides: Vec<usize>,
    len: usize,
}

impl Placed {
    /// With axes in the given order, fastest first, and with random gaps if `is_padded`.
    fn new(random: &mut Rng, extents: &[usize], order: &[usize], is_padded: bool) -> Self {
        let mut gap = |most: usize| if is_padded && random.bool() { random.usize(..=most) } else { 0 };
        let (offset, mut strides, mut stride) = (gap(9), vec![0; extents.len()], 1 + gap(4) / 3);
        for &axis in order {
            strides[axis] = stride;
            stride = stride * extents[axis] + gap(5);
        }
        Self { offset, strides, len: offset + stride + gap(3) }
    }

    fn random(random: &mut Rng, extents: &[usize]) -> Self {
        let mut order = Vec::from_iter(0..extents.len());
        random.shuffle(&mut order);
        Self::new(random, extents, &order, true)
    }

    fn position(&self, extents: &[usize], mut index: usize) -> usize {
        extents.iter().zip(&self.strides).fold(self.offset, |position, (len, stride)| {
            let step = index % len;
            index /= len;
            position + step * stride
        })
    }
}

/// One copy to check. `None` stands for a host slice.
struct Trial<'a> {
    stream: &'a Stream,
    extents: Vec<usize>,
    to: (Placed, Option<&'a Pool>),
    from: (Placed, Option<&'a Pool>),
}

impl Trial<'_> {
    fn run<D: Pod + PartialEq, S: ConvertTo<D>>(
        &self,
        make: impl Fn(u64) -> S,
        convert: impl Fn(S) -> D,
    ) -> Result<()> {
        let Self { stream, extents, to: (to, to_pool), from: (from, from_pool) } = self;
        let scrambled = |index: usize| make((index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 20);
        let source: Vec<S> = (0..from.len).map(scrambled).collect();
        let mut found: Vec<D> = (0..to.len).map(|index| convert(scrambled(!index))).collect();
        let mut wanted = found.clone();
        for index in 0..extents.iter().product() {
            wanted[to.position(extents, index)] = convert(source[from.position(extents, index)]);
        }

        let source_buffer = from_pool.map(|pool| buffer_of(pool, stream, &source)).transpose()?;
        let mut buffer = to_pool.map(|pool| buffer_of(pool, stream, &found)).transpose()?;
        let read: Source<'_, S> = match &source_buffer {
            Some(buffer) => buffer.slice(from.offset..)?.into(),
            None => source[from.offset..].into(),
        };
        let written: Destination<'_, D> = match &mut buffer {
            Some(buffer) => buffer.slice_mut(to.offset..)?.into(),
            None => (&mut found[to.offset..]).into(),
        };
        stream.copy_shaped(
            written,
            &Layout::strided(extents, &to.strides)?,
            read,
            &Layout::strided(extents, &from.strides)?,
        )?;
        buffer.map_or(Ok(()), |buffer| stream.download_into(&mut found, &buffer))?;
        ensure!(
            found == wanted,
            "{extents:?} of {} to {:?} from {:?}",
            std::any::type_name::<(D, S)>(),
            self.to,
            self.from
        );
        Ok(())
    }

    /// Runs with the `kind`th of `KINDS` pairs of element types.
    fn run_kind(&self, kind: usize) -> Result<()> {
        match kind % KINDS {
            0 => self.run(|n| n as u32, |same| same),
            1 => self.run(|n| n, |same| same),
            2 => self.run(|n| [n, !n], |same| same),
            3 => self.run(|n| n as u8, |same| same),
            4 => self.run(|n| n as u16, |same| same),
            5 => self.run(|n| [n as u8, (n >> 8) as u8, (n >> 16) as u8], |same| same),
            6 => self.run(|n| [n as u32, !n as u32, 3], |same| same),
            7 => self.run(|n| n as f32 / 3.0, f64::from),
            _ => self.run(|n| n as f64 / 3.0, |wide| wide as f32),
        }
    }
}

const KINDS: usize = 9;

cases! {
    fn random_boxes_in_random_spaces_agree_with_a_naive_loop(device: &Device) -> Result<()> {
        let (stream, pools, mut random) = (device.stream()?, pools_of_every_space(device)?, Rng::with_seed(6));
        for kind in 0..60 * KINDS {
            let (rank, mut budget) = (random.usize(..=5), 12_000);
            let extents: Vec<usize> = (0..rank)
                .map(|_| {
                    let most = budget.min(1 << random.u32(1..9));
                    let len = random.usize(1..=most);
                    budget /= len;
                    len
                })
                .collect();
            let mut side = || {
                let pool = if random.bool() { pools.first() } else { pools.get(random.usize(..pools.len() + 2)) };
                (Placed::random(&mut random, &extents), pool)
            };
            let (to, mut from) = (side(), side());
            if rank > 0 && random.u8(..8) == 0 {
                from.0.strides[random.usize(..rank)] = 0;
            }
            Trial { stream: &stream, extents, to, from }.run_kind(kind)?;
        }
        Ok(())
    }

    fn large_permutations_agree_with_a_naive_loop(device: &Device) -> Result<()> {
        let (stream, mut random) = (device.stream()?, Rng::with_seed(7));
        let shapes: [(&[usize], &[usize]); 6] = [
            (&[67, 5, 131], &[2, 1, 0]),
            (&[128, 192], &[1, 0]),
            (&[3, 30_011], &[1, 0]),
            (&[30_011, 2], &[1, 0]),
            (&[33, 41, 29], &[0, 2, 1]),
            (&[2; 14], &[13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0]),
        ];
        for (kind, (extents, order)) in (0..KINDS).flat_map(|kind| shapes.map(|shape| (kind, shape))) {
            let mut side = |order: &[usize]| (Placed::new(&mut random, extents, order, false), Some(device.pool()));
            let (to, from) = (side(&Vec::from_iter(0..extents.len())), side(order));
            Trial { stream: &stream, extents: extents.to_vec(), to, from }.run_kind(kind)?;
        }
        Ok(())
    }

    fn conversions_round_as_the_hosts_do(device: &Device) -> Result<()> {
        let (stream, mut random) = (device.stream()?, Rng::with_seed(5));
        // Every exponent, with the fractions at its edges.
        let fractions = |random: &mut Rng| [0, 1, 0x40_0000, 0x7F_FFFF, random.u32(..1 << 23)];
        let floats = (0..512).flat_map(|top| fractions(&mut random).map(|fraction| f32::from_bits(top << 23 | fraction)));
        let floats = Vec::from_iter(floats);
        // Ties between neighbours, what lies just beside those, and all that is out of range.
        let ties = floats.iter().map(|&float| f64::midpoint(float.into(), float.next_up().into()));
        let near_ties = ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]);
        let overflow = f64::from(f32::MAX) + 2f64.powi(103);
        let others = (0..4096).map(|top| f64::from_bits(top << 52 | random.u64(..1 << 52) >> random.u32(..53)));
        let doubles = Vec::from_iter(near_ties.chain(others).chain([overflow, overflow.next_down()]));

        let (mut widened, mut narrowed) = (stream.alloc::<f64>(floats.len())?, stream.alloc::<f32>(doubles.len())?);
        let [few, many] = [floats.len(), doubles.len()].map(|len| Layout::row_major(&[len]));
        stream.copy_shaped(&mut widened, &few, &stream.upload(&floats)?, &few)?;
        stream.copy_shaped(&mut narrowed, &many, &stream.upload(&doubles)?, &many)?;
        let widened = floats.iter().map(|&float| f64::from(float)).zip(stream.download(&widened)?);
        let narrowed = doubles.iter().zip(stream.download(&narrowed)?).map(|(&double, found)| (f64::from(double as f32), found.into()));
        for (wanted, found) in widened.chain(narrowed) {
            ensure!(wanted.to_bits() == found.to_bits() || wanted.is_nan() && found.is_nan(), "{wanted:e} became {found:e}");
        }
        Ok(())
    }

    fn boxes_of_many_waves_go_to_and_from_the_host(device: &Device) -> Result<()> {
        let (stream, mut random) = (device.stream()?, Rng::with_seed(8));
        for (kind, extents) in [(1, vec![3, 190_001]), (7, vec![601, 503]), (8, vec![70, 81, 90]), (3, vec![1, 700_000]), (2, vec![530, 520])] {
            for pools in [[None, Some(device.pool())], [Some(device.pool()), None]] {
                let [to, from] = pools.map(|pool| (Placed::random(&mut random, &extents), pool));
                Trial { stream: &stream, extents: extents.clone(), to, from }.run_kind(kind).context("many waves")?;
            }
        }
        Ok(())
    }

    fn a_box_is_packed_from_and_unpacked_into_a_larger_array(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let (mut grid, mut packed) = (stream.upload(&Vec::from_iter(0u8..24))?, stream.alloc::<u8>(4)?);
        let (whole, flat) = (Layout::column_major(&[4, 3, 2]), Layout::column_major(&[2, 1, 2]));
        stream.copy_shaped(&mut packed, &flat, &grid, &whole.within(&[1..3, 2..3, 0..2])?)?;
        ensure_eq!(stream.download(&packed)?, [9, 10, 21, 22]);
        stream.copy_shaped(&mut grid, &whole.within(&[0..2, 0..1, 0..2])?, &packed, &flat)?;
        ensure_eq!(stream.download(&grid.slice(..15)?)?, [9, 10, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 21, 22, 14]);
        Ok(())
    }

    fn bad_layouts_are_refused_and_change_nothing(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let (mut buffer, source, good) = (stream.upload(&[1u8; 12])?, [2u8; 12], Layout::row_major(&[3, 4]));
        let mut copy = |to: &Layout, from: &Layout| stream.copy_shaped(&mut buffer, to, &source, from);
        let (pitch_below_width, too_wide) = (Layout::strided(&[3, 4], &[2, 1])?, Layout::strided(&[3, 4], &[5, 1])?);
        ensure_fails!(copy(&pitch_below_width, &good), Error::InvalidArgument { problem, .. } if problem.contains("overlap"));
        ensure_fails!(copy(&Layout::strided(&[3, 4], &[0, 1])?, &good), Error::InvalidArgument { .. });
        ensure_fails!(copy(&too_wide, &good), Error::OutOfBounds { end: 14, len: 12, .. });
        ensure_fails!(copy(&good, &too_wide), Error::OutOfBounds { .. });
        ensure_fails!(copy(&good, &Layout::strided(&[3, 4], &[usize::MAX / 2 + 1, 1])?), Error::OutOfBounds { .. });
        ensure_fails!(copy(&good, &Layout::row_major(&[4, 3])), Error::InvalidArgument { .. });
        let (huge, empty) = (Layout::row_major(&[1 << 40, 1 << 40]), Layout::row_major(&[usize::MAX, 0]));
        ensure_fails!(copy(&huge, &huge), Error::OutOfBounds { .. });
        copy(&empty, &empty)?;
        ensure_fails!(good.permuted(&[0, 0]), Error::InvalidArgument { .. });
        ensure_fails!(good.within(&[0..3, 2..5]), Error::OutOfBounds { .. });
        super::ensure_filled(&stream, &buffer, 1)
    }
}
