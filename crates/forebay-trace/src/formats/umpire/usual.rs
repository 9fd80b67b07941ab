//! The records that make up nearly all of a log, spelled exactly as Umpire prints them.
//!
//! Matching one takes a fraction of the time of parsing its JSON. Any other spelling is left to the parser.

pub(super) enum Usual {
    Allocation {
        allocator: u64,
        pointer: u64,
        bytes: u64,
    },
    Free {
        pointer: u64,
    },
    /// The old format's first record of an allocation, which has no result.
    Request,
}

impl Usual {
    pub(super) fn of(line: &[u8]) -> Option<Self> {
        let line = line.trim_ascii_end();
        Self::current(Rest(line)).or_else(|| Self::old(Rest(line)))
    }

    fn current(mut rest: Rest<'_>) -> Option<Self> {
        rest.skip(r#"{"category":"operation","name":"#)?;
        let bytes = match rest.skip(r#""deallocate""#) {
            Some(()) => None,
            None => {
                let bytes = rest.decimal_after(r#""allocate","numeric_args":{"size":"#)?;
                rest.skip("}").map(|()| Some(bytes))?
            }
        };
        let allocator = rest.hexadecimal_after(r#","string_args":{"allocator_ref":"0x"#)?;
        let pointer = rest.hexadecimal_after(r#"","pointer":"0x"#)?;
        rest.digits_after(r#""},"tags":{"replay":"true"},"timestamp":"#)?;
        let record =
            bytes.map_or(Self::Free { pointer }, |bytes| Self::Allocation { allocator, pointer, bytes });
        (rest.0 == b"}").then_some(record)
    }

    fn old(mut rest: Rest<'_>) -> Option<Self> {
        rest.digits_after(r#"{ "kind":"replay", "uid":"#)?;
        rest.digits_after(r#", "timestamp":"#)?;
        let frees = rest.skip(r#", "event": "deallocate""#).is_some();
        if !frees {
            rest.skip(r#", "event": "allocate""#)?;
        }
        let allocator = rest.hexadecimal_after(r#", "payload": { "allocator_ref": "0x"#)?;
        let record = if frees {
            Self::Free { pointer: rest.hexadecimal_after(r#"", "memory_ptr": "0x"#)? }
        } else {
            let bytes = rest.decimal_after(r#"", "size": "#)?;
            if rest.0 == b" } }" {
                return Some(Self::Request);
            }
            let pointer = rest.hexadecimal_after(r#" }, "result": { "memory_ptr": "0x"#)?;
            Self::Allocation { allocator, pointer, bytes }
        };
        (rest.0 == br#"" } }"#).then_some(record)
    }
}

/// What is left of a line.
struct Rest<'a>(&'a [u8]);

impl<'a> Rest<'a> {
    #[inline(always)]
    fn skip(&mut self, text: &str) -> Option<()> {
        self.0.strip_prefix(text.as_bytes()).map(|rest| self.0 = rest)
    }

    /// A whole number as JSON has it, with no leading zero.
    #[inline(always)]
    fn digits_after(&mut self, text: &str) -> Option<&'a [u8]> {
        self.skip(text)?;
        let digits = self.0.split_off(..self.0.iter().position(|byte| !byte.is_ascii_digit())?)?;
        matches!(digits, [_] | [b'1'..=b'9', ..]).then_some(digits)
    }

    #[inline(always)]
    fn decimal_after(&mut self, text: &str) -> Option<u64> {
        let mut digits = self.digits_after(text)?.iter();
        digits.try_fold(0u64, |number, digit| number.checked_mul(10)?.checked_add((digit - b'0').into()))
    }

    #[inline(always)]
    fn hexadecimal_after(&mut self, text: &str) -> Option<u64> {
        self.skip(text)?;
        let digits = self.0.iter().take(16).map_while(|&byte| char::from(byte).to_digit(16));
        let (count, number) =
            digits.fold((0, 0), |(count, number), digit| (count + 1, number << 4 | u64::from(digit)));
        self.0 = &self.0[count..];
        (count > 0).then_some(number)
    }
}
