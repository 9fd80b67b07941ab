//! A pickle as plain data. There is no code here to import or call anything.
//!
//! A snapshot is nearly all history, whose entries are handed over as they are read and are not kept. The rest is
//! mostly the same stacks again and again, and equal values are kept once.

mod machine;
mod opcodes;
mod values;

use std::io::Read;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;

use self::machine::Machine;
use self::opcodes::{Opcode, split_recall};
pub(crate) use self::values::{Dict, Value, Values};

const PIECE_BYTES: u64 = 64 << 10;

/// What to keep of a pickle.
pub(crate) struct Wanted<'a> {
    /// Dicts keep only these.
    pub keys: &'a [&'a str],
    /// The top dict's key for a list of histories. Those whose entries were handed over are left empty.
    pub histories: &'a str,
    /// All that is kept must fit.
    pub most_bytes: usize,
}

/// Where an entry is.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    /// From 0.
    pub history: usize,
    /// From 1.
    pub entry: u32,
}

/// Returns the top value, and all that it refers to.
pub(crate) fn read(
    mut bytes: impl Read,
    wanted: &Wanted<'_>,
    take_entry: impl FnMut(Dict<'_>, Place) -> Result<()>,
) -> Result<(Values, Value)> {
    let (mut machine, mut window) = (Machine::new(wanted, take_entry), Vec::new());
    loop {
        ensure!(bytes.by_ref().take(PIECE_BYTES).read_to_end(&mut window)? > 0, "the pickle is cut off");
        let mut rest = &window[..];
        while let Some((opcode, after)) = Opcode::split_from(rest)? {
            if let Opcode::Stop = opcode {
                let top = machine.stop()?;
                // Reading to the end is also what checks a gzip's sum.
                ensure!(after.chain(bytes).read(&mut [0])? == 0, corrupt("more data follows its end"));
                return Ok(top);
            }
            machine.apply(opcode)?;
            rest = after;
            while let Some((place, after)) = split_recall(rest) {
                machine.recall(place)?;
                rest = after;
            }
        }
        window.drain(..window.len() - rest.len());
        ensure!(
            machine.held_bytes() <= wanted.most_bytes,
            "the pickle's data is over the limit of {}; record fewer entries",
            ByteSize(wanted.most_bytes as u64)
        );
    }
}

#[cold]
fn corrupt(cause: &str) -> anyhow::Error {
    anyhow!("the pickle is corrupt: {cause}")
}

#[inline]
fn check_depth(depth: usize) -> Result<()> {
    const MOST_DEPTH: usize = 64;
    ensure!(depth <= MOST_DEPTH, "the pickle is nested more than {MOST_DEPTH} deep");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const WANTED: Wanted<'_> = Wanted { keys: &["n", "f"], histories: "h", most_bytes: 1 << 20 };

    #[test]
    fn endless_values_stop_at_the_limit_of_memory() {
        for opcode in [b']', b'N', 0x94] {
            let bytes = b"\x80\x04N".chain(std::io::repeat(opcode));
            let error = read(bytes, &WANTED, |_, _| Ok(())).err().unwrap().to_string();
            assert!(error.contains("over the limit of 1.0 MiB"), "{error}");
        }
    }

    #[test]
    fn a_text_that_is_not_utf8_is_kept_once_too() {
        let (values, top) = read(&b"](\x8c\x01\xff\x8c\x01\xffe."[..], &WANTED, |_, _| Ok(())).unwrap();
        assert!(matches!(values.list(top).unwrap(), [first, second] if first == second));
    }

    #[test]
    fn a_history_takes_only_its_memo_however_it_is_batched() {
        const ENTRIES: u16 = 50_000;
        let entry = |n: u16| {
            [&b"}\x94(\x8c\x01nM"[..], &n.to_le_bytes(), b"\x8c\x01f]\x94(K\x01\x8c\x03N/A\x94eu"].concat()
        };
        let entries = Vec::from_iter((1..=ENTRIES).map(entry));
        for (batch, start, end) in [(1000, "(", "e"), (ENTRIES.into(), "(", "e"), (1, "", "a")] {
            let batches = entries.chunks(batch).flat_map(|batch| [start.into(), batch.concat(), end.into()]);
            let file = [&b"\x80\x04}\x8c\x01h](]]"[..], &Vec::from_iter(batches.flatten()), b"es."].concat();
            let mut count = 0;
            read(&file[..], &WANTED, |entry, place| {
                count += 1;
                assert_eq!((entry.number("n")?, place.entry, place.history), (count.into(), count, 1));
                Ok(())
            })
            .unwrap();
            assert_eq!(count, u32::from(ENTRIES));
        }
    }
}
