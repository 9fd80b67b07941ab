//! Seeded random programs, written in every format, and then damaged.

use fastrand::Rng;
use serde_json::json;

use crate::page::draw;
use crate::writers::{
    HEADER, as_umpire_prints, entry, gzipped, lines, new_record, old_records, pickled, pickled_in_any_style,
};
use crate::{changes, holders, pytorch, read};

/// Pointers and changes of size. Pointers are used again, and all is freed by the end.
fn program(random: &mut Rng) -> Vec<(u64, i64)> {
    let (mut live, mut calls) = ([0i64; 8], Vec::new());
    for _ in 0..random.usize(1..30) {
        let (at, bits) = (random.usize(..live.len()), random.u32(1..40));
        let change = if live[at] == 0 { random.i64(1..1 << bits) } else { -live[at] };
        live[at] += change;
        calls.push((at as u64, change));
    }
    calls.extend((0..).zip(live).filter(|&(_, bytes)| bytes > 0).map(|(at, bytes)| (at, -bytes)));
    calls.into_iter().map(|(at, change)| (0x7f00_0000_0000 + (at << 40), change)).collect()
}

fn printed_by_umpire(program: &[(u64, i64)]) -> [Vec<u8>; 2] {
    let calls =
        |&(address, change): &(u64, i64)| as_umpire_prints(&format!("{address:#x}"), change.try_into().ok());
    [0, 1].map(|format| program.iter().flat_map(|call| calls(call)[format].clone().into_bytes()).collect())
}

fn in_every_format(program: &[(u64, i64)], random: &mut Rng) -> [Vec<u8>; 7] {
    let (mut csv, mut history, mut new, mut old) = (HEADER.to_owned(), vec![], vec![], vec![]);
    for &(address, change) in program {
        let (pointer, size) = (format!("{address:#x}"), change.unsigned_abs());
        let strings = json!({"allocator_ref": "0xa", "pointer": pointer});
        if change > 0 {
            csv += &format!("1,0,allocate,{pointer},{size},0,\"a,{}\",d/p\n", size % 3);
            history.push(entry("alloc", address, size));
            new.push(new_record("allocate", Some(size), strings));
            let payload = json!({"allocator_ref": "0xa", "size": size});
            old.extend(old_records("allocate", payload, Some(json!({"memory_ptr": pointer}))));
        } else {
            csv += &format!("1,0,free,{pointer},{size},0,,d/p\n");
            history.extend(["free_requested", "free_completed"].map(|action| entry(action, address, size)));
            new.push(new_record("deallocate", None, strings));
            old.extend(old_records(
                "deallocate",
                json!({"allocator_ref": "0xa", "memory_ptr": pointer}),
                None,
            ));
        }
    }
    let snapshot = json!({"segments": [], "device_traces": [history]});
    let [printed_new, printed_old] = printed_by_umpire(program);
    [
        csv.into(),
        pickled(&snapshot),
        pickled_in_any_style(&snapshot, random),
        printed_new,
        printed_old,
        lines(new).into(),
        lines(old).into(),
    ]
}

#[test]
fn every_format_gives_back_the_program() {
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let program = program(random);
        let expected: Vec<_> = program.iter().map(|&(_, change)| change).collect();
        let peak = (0..=expected.len()).map(|steps| expected[..steps].iter().sum::<i64>() as u64).max();
        for log in in_every_format(&program, random).iter().flat_map(|file| [read(file), read(gzipped(file))])
        {
            assert_eq!((&changes(&log), Some(log.trace.peak_live_bytes)), (&expected, peak), "seed {seed}");
            assert_eq!(Some(log.holders(8).iter().map(|holder| holder.bytes).sum()), peak, "seed {seed}");
        }
    }
}

fn damage(file: &mut Vec<u8>, random: &mut Rng) {
    let start = random.usize(..file.len());
    let span = start..file.len().min(start + random.usize(1..100));
    match random.u8(..5) {
        0 => file[start] = random.u8(..),
        1 => file[start] = file[random.usize(..file.len())],
        2 => file.truncate(start + 1),
        3 => drop(file.splice(start..start, file[span].to_vec())),
        _ => drop(file.drain(start + 1..span.end)),
    }
}

#[test]
fn umpires_own_spelling_means_what_its_json_does_even_when_damaged() {
    let outcome = |file: &[u8]| {
        forebay_trace::read(file, None).ok().map(|log| (changes(&log), holders(&log), log.notes))
    };
    for seed in 0..1000 {
        let random = &mut Rng::with_seed(seed);
        for mut file in printed_by_umpire(&program(random)) {
            damage(&mut file, random);
            // An indented line goes to the JSON parser.
            let indented = file.split_inclusive(|&byte| byte == b'\n').flat_map(|line| match line {
                [b'{', ..] => [b" ", line].concat(),
                _ => line.to_vec(),
            });
            assert_eq!(outcome(&file), outcome(&Vec::from_iter(indented)), "seed {seed}");
        }
    }
}

#[test]
fn a_damaged_log_is_refused_in_plain_words_or_gives_a_sound_trace() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..1000 {
        let random = &mut Rng::with_seed(seed);
        let snapshots = [pickled(&pytorch::snapshot()), pickled_in_any_style(&pytorch::snapshot(), random)];
        for mut file in in_every_format(&program(random), random).into_iter().chain(snapshots) {
            (0..random.u8(1..4)).for_each(|_| damage(&mut file, random));
            match forebay_trace::read(&file[..], None) {
                Ok(log) => {
                    let mut slots = vec![None; log.trace.slots];
                    for step in &log.trace.steps {
                        let held = std::mem::replace(
                            &mut slots[step.slot as usize],
                            step.allocates.then_some(step.bytes),
                        );
                        assert_eq!(held, (!step.allocates).then_some(step.bytes), "seed {seed}");
                    }
                    assert!(slots.iter().all(Option::is_none), "seed {seed}");
                    assert!(seed % 10 > 0 || !draw(&log).contains("NaN"), "seed {seed}");
                    accepted += 1;
                }
                Err(error) => {
                    let message = format!("{error:#}");
                    assert!(
                        message.len() < 1000 && !message.contains(char::is_control),
                        "seed {seed}: {message}"
                    );
                    refused += 1;
                }
            }
        }
    }
    assert!(accepted > 500 && refused > 500, "{accepted} accepted, {refused} refused");
}
