//! Tiles, and making plans.

use std::ffi::c_int;

use forebay_exchange::{Ghosts, MOST_AXES, PlanOptions, Ranks, Result, Route, Tile};

use crate::boundary::{Handle, Out, guard, invalid, keep, list, required, with};
use crate::running::{AnyPlan, Exchange};

#[derive(Default)]
#[repr(C)]
struct CTile {
    start: [usize; MOST_AXES],
    end: [usize; MOST_AXES],
    order: [usize; MOST_AXES],
}

impl CTile {
    fn read(&self, axes: usize) -> Tile {
        let ranges: Vec<_> = (0..axes).map(|axis| self.start[axis]..self.end[axis]).collect();
        Tile::new(&ranges).ordered(&self.order[..axes])
    }
}

#[repr(C)]
struct CGhosts {
    width: usize,
    is_periodic: c_int,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct COptions {
    route: c_int,
    share_among: usize,
    count_limit: usize,
}

fn read_options(given: Option<&COptions>, element_bytes: usize) -> Result<PlanOptions> {
    let (given, default) = (given.copied().unwrap_or_default(), PlanOptions::default());
    let routes = [None, Some(Route::Pairwise), Some(Route::AllToAll), Some(Route::Nccl)];
    let or = |value, default| if value == 0 { default } else { value };
    Ok(PlanOptions {
        route: *routes
            .get(given.route as usize)
            .ok_or_else(|| invalid(format!("{} is no route", given.route)))?,
        share_among: or(given.share_among, default.share_among),
        count_limit: or(given.count_limit, default.count_limit),
        components: element_bytes,
    })
}

/// # Safety
/// The caller's promise.
unsafe fn read_shape<'a>(shape: *const usize, axes: usize) -> Result<&'a [usize]> {
    match axes {
        // SAFETY: the caller's promise.
        1..=MOST_AXES => unsafe { list(shape, axes, "shape") },
        _ => Err(invalid(format!("an array has 1 to {MOST_AXES} axes, not {axes}"))),
    }
}

#[unsafe(no_mangle)]
extern "C" fn forebay_tile_cut(
    cut: c_int,
    axes: usize,
    shape: *const usize,
    axis: usize,
    ranks: usize,
    rank: usize,
    out: Out<'_, CTile>,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let shape = unsafe { read_shape(shape, axes) }?;
        let tile = match cut {
            0 => Tile::slab(shape, axis, ranks, rank),
            1 => Tile::pencil(shape, axis, ranks, rank),
            2 => Tile::brick(shape, ranks, rank),
            _ => Err(invalid(format!("{cut} is no cut"))),
        }?;
        let out = required(out, "tile")?.write(CTile::default());
        for (axis, (range, &order)) in tile.ranges().iter().zip(tile.order()).enumerate() {
            (out.start[axis], out.end[axis], out.order[axis]) = (range.start, range.end, order);
        }
        Ok(())
    })
}

/// All ranks hear of a fault in any one's arguments before they plan.
fn create<A>(
    (ranks, element_bytes, options, out): (Handle, usize, Option<&COptions>, Out<'_, Handle>),
    read: impl FnOnce() -> Result<A>,
    plan: impl FnOnce(&Ranks, A, &PlanOptions) -> Result<AnyPlan>,
) -> c_int {
    guard(|| {
        let (out, exchange) = with(ranks, |ranks: &mut Ranks| {
            let all = || {
                Result::<_>::Ok((
                    required(out, "plan")?,
                    read()?,
                    read_options(options, element_bytes)?,
                    ranks.device().stream()?,
                ))
            };
            let (out, arguments, options, stream) = ranks.agree(all())?;
            Ok((out, Exchange::new(plan(ranks, arguments, &options)?, stream)))
        })?;
        out.write(keep(exchange));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn forebay_exchange_redistribute(
    ranks: Handle,
    element_bytes: usize,
    axes: usize,
    shape: *const usize,
    from_count: usize,
    from: *const CTile,
    to_count: usize,
    to: *const CTile,
    options: Option<&COptions>,
    out: Out<'_, Handle>,
) -> c_int {
    // SAFETY: the caller's promise.
    let read = || unsafe {
        Ok((read_shape(shape, axes)?, [list(from, from_count, "from")?, list(to, to_count, "to")?]))
    };
    create((ranks, element_bytes, options, out), read, |ranks, (shape, sides), options| {
        let [from, to] = sides.map(|tiles| tiles.iter().map(|tile| tile.read(axes)).collect::<Vec<_>>());
        ranks.redistribute(shape, &from, &to, options).map(AnyPlan::Apart)
    })
}

#[unsafe(no_mangle)]
extern "C" fn forebay_exchange_all_to_all(
    ranks: Handle,
    element_bytes: usize,
    rank_count: usize,
    counts: *const usize,
    received: *mut usize,
    options: Option<&COptions>,
    out: Out<'_, Handle>,
) -> c_int {
    // SAFETY: the caller's promise. The copy lets `received` be the same array.
    let read = || unsafe { list(counts, rank_count, "counts") }.map(<[_]>::to_vec);
    create((ranks, element_bytes, options, out), read, |ranks, counts, options| {
        let plan = ranks.all_to_all_varying(&counts, options)?;
        for rank in (0..rank_count).filter(|_| !received.is_null()) {
            // SAFETY: the caller's promise.
            unsafe { received.add(rank).write(plan.received_from(rank) / element_bytes) };
        }
        Ok(AnyPlan::Apart(plan))
    })
}

#[unsafe(no_mangle)]
extern "C" fn forebay_exchange_halo(
    ranks: Handle,
    element_bytes: usize,
    axes: usize,
    shape: *const usize,
    tile: Option<&CTile>,
    ghosts: *const CGhosts,
    options: Option<&COptions>,
    out: Out<'_, Handle>,
) -> c_int {
    // SAFETY: the caller's promise.
    let read =
        || unsafe { Ok((read_shape(shape, axes)?, required(tile, "tile")?, list(ghosts, axes, "ghosts")?)) };
    create((ranks, element_bytes, options, out), read, |ranks, (shape, tile, ghosts), options| {
        let ghosts: Vec<_> = ghosts
            .iter()
            .map(|axis| Ghosts { width: axis.width, is_periodic: axis.is_periodic != 0 })
            .collect();
        ranks.halo(shape, &tile.read(axes), &ghosts, options).map(AnyPlan::InPlace)
    })
}
