//! Placements from `plan`, checked against the lifetimes that they serve.

use std::collections::BTreeMap;

use forebay_heap::{Effort, Lifetime, Placement, PlanError, plan};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn buffer(lower: u64, upper: u64, bytes: u64) -> Lifetime {
    Lifetime { lower, upper, bytes }
}

/// Plans, and then plays the lifetimes against a map of the live bytes.
fn checked_plan(buffers: &[Lifetime], alignment: u64, effort: Effort) -> Placement {
    let placement = plan(buffers, alignment, effort).unwrap();
    assert_eq!(placement.offsets.len(), buffers.len());
    let (mut edges, mut highest) = (Vec::new(), 0);
    for (&Lifetime { lower, upper, bytes }, &offset) in buffers.iter().zip(&placement.offsets) {
        assert_eq!(offset % alignment, 0);
        highest = highest.max(offset + bytes);
        if lower < upper && bytes > 0 {
            edges.extend([(lower, true, offset, bytes), (upper, false, offset, bytes)]);
        }
    }
    edges.sort_unstable();
    let (mut ends, mut live, mut peak) = (BTreeMap::new(), 0, 0);
    for (time, begins, offset, bytes) in edges {
        if begins {
            let below = ends.range(..offset + bytes).next_back();
            assert!(below.is_none_or(|(_, &end)| end <= offset), "two buffers overlap at time {time}");
            ends.insert(offset, offset + bytes);
            live += bytes;
            peak = peak.max(live);
        } else {
            ends.remove(&offset);
            live -= bytes;
        }
    }
    assert_eq!((placement.peak_live_bytes, placement.planned_bytes), (peak, highest));
    assert!(placement.planned_bytes >= peak);
    placement
}

/// Cuts a rectangle of time and `bytes` into pieces, which therefore fit `bytes` with no gap.
fn perfect_packing(seed: u64, count: usize, bytes: u64) -> Vec<Lifetime> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut pieces = vec![buffer(0, 1000, bytes)];
    while pieces.len() < count {
        let at = random.usize(..pieces.len());
        let whole = pieces[at];
        if random.bool() && whole.upper - whole.lower > 1 {
            pieces[at].upper = random.u64(whole.lower + 1..whole.upper);
            pieces.push(Lifetime { lower: pieces[at].upper, ..whole });
        } else if whole.bytes > 1 {
            pieces[at].bytes = random.u64(1..whole.bytes);
            pieces.push(Lifetime { bytes: whole.bytes - pieces[at].bytes, ..whole });
        }
    }
    random.shuffle(&mut pieces);
    pieces
}

fn lifetimes(most: usize) -> impl Strategy<Value = Vec<Lifetime>> {
    let bytes = prop_oneof![0..8u64, 0..5000u64];
    let lifetime =
        (0..30u64, 0..12u64, bytes).prop_map(|(lower, length, bytes)| buffer(lower, lower + length, bytes));
    prop::collection::vec(lifetime, 0..most)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn quick_plans_keep_live_buffers_apart(buffers in lifetimes(200), shift in 0..10u32) {
        checked_plan(&buffers, 1 << shift, Effort::Quick);
    }

    #[test]
    fn thorough_plans_are_sound_repeatable_and_no_worse(buffers in lifetimes(30), shift in 0..10u32) {
        let thorough = checked_plan(&buffers, 1 << shift, Effort::Thorough);
        prop_assert!(thorough.planned_bytes <= plan(&buffers, 1 << shift, Effort::Quick)?.planned_bytes);
        prop_assert_eq!(thorough, plan(&buffers, 1 << shift, Effort::Thorough)?);
    }
}

#[test]
fn thorough_finds_perfect_packings_that_quick_misses() {
    let mut missed = 0;
    for seed in 0..20 {
        let buffers = perfect_packing(seed, 120, 1 << 20);
        assert_eq!(checked_plan(&buffers, 1, Effort::Thorough).planned_bytes, 1 << 20, "seed {seed}");
        missed += u32::from(checked_plan(&buffers, 1, Effort::Quick).planned_bytes > 1 << 20);
    }
    assert!(missed >= 10, "only {missed} of the problems are hard");
}

#[test]
fn large_loads_of_every_shape_stay_near_peak_live() {
    const COUNT: u64 = 50_000;
    let shapes: [fn(u64) -> (u64, u64); 4] =
        [|i| (i, COUNT + i), |i| (i, 2 * COUNT - i), |i| (i, i + COUNT / 10), |i| (i, i + 1 + i * i % 997)];
    let mut random = fastrand::Rng::with_seed(1);
    for shape in shapes {
        let sized = |(lower, upper)| buffer(lower, upper, random.u64(1..1 << 20));
        let placement = checked_plan(&(0..COUNT).map(shape).map(sized).collect::<Vec<_>>(), 1, Effort::Quick);
        assert!(placement.planned_bytes <= placement.peak_live_bytes / 10 * 11);
    }
}

#[test]
fn times_and_sizes_may_use_all_64_bits() {
    let buffers = [buffer(0, u64::MAX, u64::MAX - 1), buffer(u64::MAX - 1, u64::MAX, 1)];
    assert_eq!(checked_plan(&buffers, 1, Effort::Thorough).planned_bytes, u64::MAX);
}

#[test]
fn refusals_name_the_buffer() {
    let refusal = |buffers: &[Lifetime], alignment| plan(buffers, alignment, Effort::Quick).unwrap_err();
    let fine = buffer(0, 1, 1);
    assert_eq!(
        refusal(&[fine, buffer(3, 2, 1)], 1).to_string(),
        "buffer 1 ends before it starts: lower 3 is above upper 2"
    );
    assert_eq!(refusal(&[fine, buffer(5, 6, u64::MAX)], 1), PlanError::SizesOverflow { index: 1 });
    assert_eq!(refusal(&[buffer(0, 1, u64::MAX)], 2), PlanError::SizesOverflow { index: 0 });
    assert_eq!(refusal(&[fine], 0), PlanError::BadAlignment { alignment: 0 });
    let count = Placement::MOST_BUFFERS + 1;
    assert_eq!(refusal(&vec![fine; count], 1), PlanError::TooManyBuffers { count });
}

#[test]
#[ignore = "needs the idealloc and minimalloc problems in ../shared/plans"]
fn public_problems_plan_within_one_percent_of_peak_live() {
    for name in [
        "idealloc/iopddl_S_1",
        "idealloc/iopddl_Y_1",
        "idealloc/somas_tensors_resnet50",
        "minimalloc/A.1048576",
        "minimalloc/C.1048576",
        "minimalloc/K.1048576",
    ] {
        let path = format!("{}/../../../shared/plans/{name}.csv", env!("CARGO_MANIFEST_DIR"));
        let parse = |row: &str| {
            let cells: Vec<u64> = row.split(',').map(|cell| cell.parse().unwrap()).collect();
            buffer(cells[1], cells[2], cells[3])
        };
        let buffers: Vec<_> = std::fs::read_to_string(path).unwrap().lines().skip(1).map(parse).collect();
        let Placement { planned_bytes, peak_live_bytes, .. } = checked_plan(&buffers, 1, Effort::Thorough);
        assert!(planned_bytes <= peak_live_bytes + peak_live_bytes / 100, "{name}: {planned_bytes}");
    }
}
