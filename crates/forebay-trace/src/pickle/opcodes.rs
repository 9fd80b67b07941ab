//! The opcodes that plain data needs, out of a pickle's bytes.

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;

use super::Value;

const MOST_TEXT_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u64)]
pub(super) enum Kind {
    /// A tuple is a list here.
    List,
    Dict,
}

/// A tag and fields of whole words spare the reading loop from packing and unpacking it.
#[repr(u64)]
pub(super) enum Opcode<'a> {
    Nothing,
    Push(Value),
    Text(&'a [u8]),
    Begin(Kind),
    Mark,
    /// Moves that many values, or else those since the mark, into the container under them.
    Fill(Kind, Option<usize>),
    /// Of that many values, or else of those since the mark.
    Tuple(Option<usize>),
    /// In that place of the memo, or else in the next.
    Remember(Option<u64>),
    Recall(u64),
    Stop,
}

impl<'a> Opcode<'a> {
    /// The first opcode and the bytes after it, if it is whole. The comments are Python's names.
    #[inline(always)]
    pub(super) fn split_from(bytes: &'a [u8]) -> Result<Option<(Self, &'a [u8])>> {
        let Some((&code, rest)) = bytes.split_first() else { return Ok(None) };
        let plain = |opcode| Some((opcode, rest));
        let number = |number| Self::Push(Value::Number(number));
        let other = |_| Self::Push(Value::Other);
        Ok(match code {
            // PROTO
            0x80 => match rest.first() {
                Some(protocol @ (..2 | 6..)) => bail!("pickle protocol {protocol} is not one of 2 to 5"),
                _ => operand::<1>(rest, |_| Self::Nothing),
            },
            // FRAME
            0x95 => operand::<8>(rest, |_| Self::Nothing),
            // NONE, NEWTRUE, NEWFALSE, BINFLOAT
            b'N' | 0x88 | 0x89 => plain(Self::Push(Value::Other)),
            b'G' => operand::<8>(rest, |_| Self::Push(Value::Other)),
            // BININT1, BININT2, BININT, which is signed, and LONG1
            b'K' => operand::<1>(rest, number),
            b'M' => operand::<2>(rest, number),
            b'J' => operand::<4>(rest, |bits| number(bits as i32 as u64)),
            0x8a => counted::<1>(rest, |digits| Self::Push(long(digits)))?,
            // SHORT_BINUNICODE, BINUNICODE, BINUNICODE8
            0x8c => counted::<1>(rest, Self::Text)?,
            b'X' => counted::<4>(rest, Self::Text)?,
            0x8d => counted::<8>(rest, Self::Text)?,
            // SHORT_BINBYTES, BINBYTES, BINBYTES8
            b'C' => counted::<1>(rest, other)?,
            b'B' => counted::<4>(rest, other)?,
            0x8e => counted::<8>(rest, other)?,
            // EMPTY_LIST, EMPTY_DICT, MARK
            b']' => plain(Self::Begin(Kind::List)),
            b'}' => plain(Self::Begin(Kind::Dict)),
            b'(' => plain(Self::Mark),
            // APPEND, APPENDS, SETITEM, SETITEMS
            b'a' => plain(Self::Fill(Kind::List, Some(1))),
            b'e' => plain(Self::Fill(Kind::List, None)),
            b's' => plain(Self::Fill(Kind::Dict, Some(2))),
            b'u' => plain(Self::Fill(Kind::Dict, None)),
            // EMPTY_TUPLE, TUPLE1 to TUPLE3, TUPLE
            b')' => plain(Self::Tuple(Some(0))),
            0x85..=0x87 => plain(Self::Tuple(Some(usize::from(code - 0x84)))),
            b't' => plain(Self::Tuple(None)),
            // MEMOIZE, BINPUT, LONG_BINPUT, BINGET, LONG_BINGET
            0x94 => plain(Self::Remember(None)),
            b'q' => operand::<1>(rest, |place| Self::Remember(Some(place))),
            b'r' => operand::<4>(rest, |place| Self::Remember(Some(place))),
            b'h' => operand::<1>(rest, Self::Recall),
            b'j' => operand::<4>(rest, Self::Recall),
            // STOP
            b'.' => plain(Self::Stop),
            // GLOBAL, STACK_GLOBAL, INST, OBJ, REDUCE, BUILD, NEWOBJ, NEWOBJ_EX, EXT1 to EXT4, PERSID, BINPERSID
            b'c' | 0x93 | b'i' | b'o' | b'R' | b'b' | 0x81 | 0x92 | 0x82..=0x84 | b'P' | b'Q' => {
                bail!(
                    "the pickle asks to run Python code, which a memory snapshot never does; nothing was run"
                )
            }
            _ => bail!("the pickle is corrupt or not a memory snapshot: it has the opcode {code:#04x}"),
        })
    }
}

/// The place that a BINGET or LONG_BINGET recalls, and the bytes after it. Near their end it may find none.
///
/// Most of a snapshot is runs of these, in an order that a branch would not predict.
#[inline(always)]
pub(super) fn split_recall(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let &[code @ (b'h' | b'j'), ref digits @ ..] = bytes.first_chunk::<5>()? else { return None };
    let long = u32::from_le_bytes(*digits);
    let (place, length) = std::hint::select_unpredictable(code == b'j', (long, 5), (long & 0xff, 2));
    Some((place as usize, &bytes[length..]))
}

#[inline(always)]
fn unsigned<const BYTES: usize>(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let ((digits, rest), mut number) = (bytes.split_first_chunk::<BYTES>()?, [0; 8]);
    number[..BYTES].copy_from_slice(digits);
    Some((u64::from_le_bytes(number), rest))
}

#[inline(always)]
fn operand<'a, const BYTES: usize>(
    bytes: &'a [u8],
    make: impl FnOnce(u64) -> Opcode<'a>,
) -> Option<(Opcode<'a>, &'a [u8])> {
    unsigned::<BYTES>(bytes).map(|(number, rest)| (make(number), rest))
}

/// For a length, and that many bytes.
#[inline(always)]
fn counted<'a, const BYTES: usize>(
    bytes: &'a [u8],
    make: impl FnOnce(&'a [u8]) -> Opcode<'a>,
) -> Result<Option<(Opcode<'a>, &'a [u8])>> {
    let Some((length, rest)) = unsigned::<BYTES>(bytes) else { return Ok(None) };
    ensure!(
        length <= MOST_TEXT_BYTES,
        "the pickle has a text over the limit of {}",
        ByteSize(MOST_TEXT_BYTES)
    );
    Ok(rest.split_at_checked(length as usize).map(|(contents, rest)| (make(contents), rest)))
}

/// A negative number keeps its bits: PyTorch writes addresses and streams as signed.
#[inline]
fn long(digits: &[u8]) -> Value {
    let (low, high) = digits.split_at(digits.len().min(8));
    let sign = if digits.last() >= Some(&0x80) { u64::MAX } else { 0 };
    if high.iter().all(|&digit| digit == 0) {
        Value::Number(low.iter().rfold(sign, |number, &digit| number << 8 | u64::from(digit)))
    } else {
        Value::Other
    }
}
