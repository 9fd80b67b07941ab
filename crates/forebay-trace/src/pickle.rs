//! A pickle as plain data. There is no code here to import or call anything.
//!
//! Containers live in one table and refer to each other by index. So a reference through the memo copies
//! nothing, and neither reading nor dropping recurses.

use std::cell::Cell;
use std::io::{BufRead, ErrorKind, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;

const MOST_DEPTH: usize = 64;
const MOST_TEXT_BYTES: u64 = 16 << 20;
/// What the system's allocator adds to a list or a text.
const ALLOCATION_OVERHEAD: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    /// Something that no snapshot's meaning rests on: `None`, a boolean, a float, bytes or a huge number.
    Other,
    Small(u32),
    /// Indexes `numbers`.
    Large(u32),
    /// Indexes `texts`.
    Text(u32),
    /// Indexes `containers`, as does `Dict`. A tuple is a list here.
    List(u32),
    Dict(u32),
}

#[derive(Default)]
struct Container {
    /// In a dict, keys and values by turns.
    items: Vec<Value>,
    depth: u8,
}

#[derive(Default)]
pub(crate) struct Pickle {
    numbers: Vec<u64>,
    texts: Vec<Box<str>>,
    containers: Vec<Container>,
    /// How many more items of lists may be visited. Through the memo, a small file can repeat a long list.
    visits_left: Cell<usize>,
}

impl Pickle {
    /// Returns the top value too. Dicts keep only `keys`, and all that is kept must fit in `most_bytes`.
    pub(crate) fn read(bytes: impl BufRead, keys: &[&str], most_bytes: usize) -> Result<(Self, Value)> {
        let (pickle, stack, marks, memo) = Default::default();
        let mut machine = Machine { bytes, keys, pickle, stack, marks, memo, held_bytes: 0, most_bytes };
        let top = machine.run().map_err(|error| match error.downcast_ref::<std::io::Error>() {
            Some(cause) if cause.kind() == ErrorKind::UnexpectedEof => anyhow!("the pickle is cut off"),
            _ => error,
        })?;
        Ok((machine.pickle, top))
    }

    pub(crate) fn get(&self, dict: Value, key: &str) -> Option<Value> {
        let Value::Dict(index) = dict else { return None };
        let mut pairs = self.containers[index as usize].items.chunks_exact(2);
        pairs.find(|pair| self.text(pair[0]) == Some(key)).map(|pair| pair[1])
    }

    pub(crate) fn text(&self, value: Value) -> Option<&str> {
        if let Value::Text(index) = value { Some(&self.texts[index as usize]) } else { None }
    }

    pub(crate) fn number(&self, value: Value) -> Option<u64> {
        match value {
            Value::Small(number) => Some(number.into()),
            Value::Large(index) => Some(self.numbers[index as usize]),
            _ => None,
        }
    }

    pub(crate) fn list(&self, value: Value) -> Result<&[Value]> {
        let Value::List(index) = value else { bail!("it has something else where a snapshot has a list") };
        let items = &self.containers[index as usize].items;
        let left = self.visits_left.get().checked_sub(items.len());
        self.visits_left.set(left.context("the pickle repeats its lists, as no snapshot does")?);
        Ok(items)
    }
}

struct Machine<'a, R> {
    bytes: R,
    keys: &'a [&'a str],
    pickle: Pickle,
    stack: Vec<Value>,
    /// Heights of the stack, rising.
    marks: Vec<usize>,
    memo: Vec<Value>,
    /// In `pickle` and `memo`.
    held_bytes: usize,
    most_bytes: usize,
}

fn corrupt(cause: &str) -> anyhow::Error {
    anyhow!("the pickle is corrupt: {cause}")
}

fn check_depth(depth: usize) -> Result<()> {
    ensure!(depth <= MOST_DEPTH, "the pickle is nested more than {MOST_DEPTH} deep");
    Ok(())
}

impl<R: BufRead> Machine<'_, R> {
    fn run(&mut self) -> Result<Value> {
        loop {
            let opcode = self.unsigned::<1>()? as u8;
            if opcode == b'.' {
                ensure!(self.stack.len() == 1 && self.marks.is_empty(), corrupt("it stops early"));
                // Reading to the end is also what checks a gzip's sum.
                ensure!(self.bytes.fill_buf()?.is_empty(), corrupt("more data follows its end"));
                return self.top();
            }
            let made = self.apply(opcode)?;
            self.stack.extend(made);
            ensure!(
                self.held_bytes + size_of_val(&self.stack[..]) <= self.most_bytes,
                "the pickle's data is over the limit of {}; record fewer entries",
                ByteSize(self.most_bytes as u64)
            );
        }
    }

    /// Returns what to push. The comments are Python's names for the opcodes.
    fn apply(&mut self, opcode: u8) -> Result<Option<Value>> {
        let operand = match opcode {
            0x80 | b'K' | b'h' | b'q' | 0x8a | 0x8c | b'C' => self.unsigned::<1>()?,
            b'M' => self.unsigned::<2>()?,
            b'J' | b'j' | b'r' | b'X' | b'B' => self.unsigned::<4>()?,
            0x95 | b'G' | 0x8d | 0x8e => self.unsigned::<8>()?,
            _ => 0,
        };
        let made = match opcode {
            // NONE, NEWTRUE, NEWFALSE, BINFLOAT
            b'N' | 0x88 | 0x89 | b'G' => Value::Other,
            // BININT, which is signed
            b'J' if operand > i32::MAX as u64 => self.large(operand as i32 as u64),
            // BININT1, BININT2, BININT
            b'K' | b'M' | b'J' => Value::Small(operand as u32),
            // LONG1
            0x8a => self.long(operand as usize)?,
            // SHORT_BINUNICODE, BINUNICODE, BINUNICODE8
            0x8c | b'X' | 0x8d => {
                let text = Box::from(String::from_utf8_lossy(&self.take(operand)?));
                self.held_bytes += size_of_val(&text) + str::len(&text) + ALLOCATION_OVERHEAD;
                self.pickle.texts.push(text);
                Value::Text(self.pickle.texts.len() as u32 - 1)
            }
            // SHORT_BINBYTES, BINBYTES, BINBYTES8
            b'C' | b'B' | 0x8e => self.take(operand).map(|_| Value::Other)?,
            // EMPTY_LIST, EMPTY_TUPLE
            b']' | b')' => Value::List(self.container()),
            // EMPTY_DICT
            b'}' => Value::Dict(self.container()),
            // TUPLE, TUPLE1 to TUPLE3
            b't' | 0x85..=0x87 => {
                let start =
                    if opcode == b't' { self.mark()? } else { self.last(usize::from(opcode - 0x84))? };
                let tuple = Value::List(self.container());
                self.fill(tuple, start).map(|()| tuple)?
            }
            // BINGET, LONG_BINGET
            b'h' | b'j' => *self.memo.get(operand as usize).ok_or_else(|| corrupt("it refers to nothing"))?,
            _ => return self.change(opcode, operand).map(|()| None),
        };
        Ok(Some(made))
    }

    /// The opcodes that push nothing.
    fn change(&mut self, opcode: u8, operand: u64) -> Result<()> {
        match opcode {
            // PROTO
            0x80 => ensure!((2..=5).contains(&operand), "pickle protocol {operand} is not one of 2 to 5"),
            // FRAME
            0x95 => {}
            // MARK
            b'(' => {
                self.marks.push(self.stack.len());
                check_depth(self.marks.len())?;
            }
            // MEMOIZE, BINPUT, LONG_BINPUT
            0x94 | b'q' | b'r' => {
                ensure!(
                    opcode == 0x94 || operand == self.memo.len() as u64,
                    corrupt("its memo is out of order")
                );
                self.memo.push(self.top()?);
                self.held_bytes += size_of::<Value>();
            }
            // APPEND, APPENDS, SETITEM, SETITEMS
            b'a' | b'e' | b's' | b'u' => {
                let start = match opcode {
                    b'a' => self.last(1)?,
                    b's' => self.last(2)?,
                    _ => self.mark()?,
                };
                match (opcode, self.stack[..start].last()) {
                    (b'a' | b'e', Some(&target @ Value::List(_)))
                    | (b's' | b'u', Some(&target @ Value::Dict(_))) => self.fill(target, start)?,
                    _ => bail!(corrupt("it adds items to the wrong kind of value")),
                }
            }
            // GLOBAL, STACK_GLOBAL, INST, OBJ, REDUCE, BUILD, NEWOBJ, NEWOBJ_EX, EXT1 to EXT4, PERSID, BINPERSID
            b'c' | 0x93 | b'i' | b'o' | b'R' | b'b' | 0x81 | 0x92 | 0x82..=0x84 | b'P' | b'Q' => {
                bail!(
                    "the pickle asks to run Python code, which a memory snapshot never does; nothing was run"
                )
            }
            _ => bail!("the pickle is corrupt or not a memory snapshot: it has the opcode {opcode:#04x}"),
        }
        Ok(())
    }

    fn unsigned<const BYTES: usize>(&mut self) -> Result<u64> {
        let mut bytes = [0; 8];
        self.bytes.read_exact(&mut bytes[..BYTES])?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// Memory grows with what is there, not with what `length` claims.
    fn take(&mut self, length: u64) -> Result<Vec<u8>> {
        ensure!(
            length <= MOST_TEXT_BYTES,
            "the pickle has a text over the limit of {}",
            ByteSize(MOST_TEXT_BYTES)
        );
        let mut bytes = Vec::new();
        let count = self.bytes.by_ref().take(length).read_to_end(&mut bytes)?;
        ensure!(count as u64 == length, std::io::Error::from(ErrorKind::UnexpectedEof));
        Ok(bytes)
    }

    /// A negative number keeps its bits: PyTorch writes addresses and streams as signed.
    fn long(&mut self, length: usize) -> Result<Value> {
        let mut bytes = [0; 256];
        self.bytes.read_exact(&mut bytes[..length])?;
        let sign = if bytes[..length].last() >= Some(&0x80) { 0xff } else { 0 };
        bytes[length.min(8)..8].fill(sign);
        let fits = bytes[8..length.max(8)].iter().all(|&byte| byte == 0);
        Ok(if fits {
            self.large(u64::from_le_bytes(std::array::from_fn(|at| bytes[at])))
        } else {
            Value::Other
        })
    }

    fn large(&mut self, number: u64) -> Value {
        self.held_bytes += size_of::<u64>();
        self.pickle.numbers.push(number);
        Value::Large(self.pickle.numbers.len() as u32 - 1)
    }

    fn container(&mut self) -> u32 {
        self.held_bytes += size_of::<Container>() + ALLOCATION_OVERHEAD;
        self.pickle.containers.push(Container::default());
        self.pickle.containers.len() as u32 - 1
    }

    fn top(&self) -> Result<Value> {
        Ok(self.stack[self.last(1)?])
    }

    /// Where the last `count` values begin.
    fn last(&self, count: usize) -> Result<usize> {
        let start = self.stack.len().checked_sub(count).filter(|start| Some(start) >= self.marks.last());
        start.ok_or_else(|| corrupt("a value is missing"))
    }

    fn mark(&mut self) -> Result<usize> {
        self.marks.pop().ok_or_else(|| corrupt("a mark is missing"))
    }

    /// Moves the stack's values from `start` on into `target`.
    fn fill(&mut self, target: Value, start: usize) -> Result<()> {
        let (Value::List(index) | Value::Dict(index)) = target else { return Ok(()) };
        let (pickle, added) = (&mut self.pickle, &self.stack[start..]);
        let depth_of = |&value| match value {
            Value::List(index) | Value::Dict(index) => pickle.containers[index as usize].depth + 1,
            _ => 1,
        };
        let depth = added.iter().map(depth_of).fold(pickle.containers[index as usize].depth, u8::max);
        check_depth(depth.into())?;
        let mut items = std::mem::take(&mut pickle.containers[index as usize].items);
        let capacity = items.capacity();
        if let Value::List(_) = target {
            items.extend_from_slice(added);
            *pickle.visits_left.get_mut() += 2 * added.len();
        } else {
            ensure!(added.len() % 2 == 0, corrupt("a key has no value"));
            let is_kept = |pair: &&[Value]| pickle.text(pair[0]).is_some_and(|key| self.keys.contains(&key));
            items.reserve_exact(2 * added.chunks_exact(2).filter(is_kept).take(self.keys.len()).count());
            for pair in added.chunks_exact(2).filter(is_kept) {
                match items.chunks_exact(2).position(|old| pickle.text(old[0]) == pickle.text(pair[0])) {
                    Some(at) => items[2 * at + 1] = pair[1],
                    None => items.extend_from_slice(pair),
                }
            }
        }
        self.held_bytes += (items.capacity() - capacity) * size_of::<Value>();
        pickle.containers[index as usize] = Container { items, depth };
        self.stack.truncate(start);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_values_stop_at_the_limit_of_memory() {
        for opcode in [b']', b'N', 0x94] {
            let bytes = std::io::BufReader::new(b"\x80\x04N".chain(std::io::repeat(opcode)));
            let error = Pickle::read(bytes, &[], 1 << 20).err().unwrap().to_string();
            assert!(error.contains("over the limit of 1.0 MiB"), "{error}");
        }
    }
}
