//! `debugging.md`.

use std::fs::{self, File};

use anyhow::Result;
use forebay::{Activity, Dump, Dumps, Error, ErrorLog, Grid, Stream};
use forebay_conformance::sim::SimKernel;
use forebay_manual::block;

use crate::{enter_scratch_folder, load, on_sim};

/// Copies its words, and reports each that is not zero.
const DECODE: SimKernel = SimKernel {
    name: "decode",
    parameter_bytes: &[8, 8, 8, 8],
    arrays: |values| {
        vec![(values[0], values[2], false), (values[1], values[2], true), (values[3], 4 + 4 * 64, false)]
    },
    body: |_, arrays| {
        let [words, samples, log] = arrays else { unreachable!() };
        samples.clone_from(words);
        for (at, &word) in (0..).zip(&*words).filter(|(_, word)| **word != 0) {
            SimKernel::report(log, [1, at, word, 9]);
        }
    },
};

#[test]
fn the_check_returns_what_the_kernel_reported() -> Result<()> {
    on_sim(&[DECODE], |device, stream| {
        let (decode, len) = (load(&device, DECODE)?, 70);
        let (words, mut samples) = (stream.upload(&[77u32; 70])?, stream.alloc::<u32>(len)?);
        let grid = Grid::items(len);
        let mut run = || -> forebay::Result<()> {
            block!("debugging/errors-from-kernels.rs");
            Ok(())
        };
        let error = run().unwrap_err();
        let message = error.to_string();
        assert!(message.starts_with("kernels reported 70 errors: code 1 with [0, 77, 9], "), "{message}");
        assert!(message.ends_with("and 66 more"), "{message}");
        assert!(matches!(error, Error::Reported(errors) if errors.overflow == 6));
        Ok(())
    })
}

#[test]
fn a_dump_is_read_back() -> Result<()> {
    enter_scratch_folder();
    on_sim(&[], |_, stream| {
        let samples = stream.upload(&[3u16, 1, 4])?;
        block!("debugging/dumps.rs");
        assert_eq!((samples, threshold), (vec![3, 1, 4], 12));
        assert!(fs::exists("dumps/odd-batch-1.safetensors")?);
        Ok(())
    })
}

#[test]
fn a_step_is_timed_and_in_the_timeline() -> Result<()> {
    enter_scratch_folder();
    on_sim(&[], |device, stream| {
        let reconstruct = |stream: &Stream| stream.upload(&[1u8; 100]).map(drop);
        block!("debugging/timers.rs");
        assert_eq!(timings.timer(Activity::Step, "reconstruct").map(|timer| timer.calls), Some(1));
        assert!(fs::read_to_string("timeline.json")?.contains("\"reconstruct\""));
        Ok(())
    })
}
