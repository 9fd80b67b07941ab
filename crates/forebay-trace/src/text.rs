//! Numbers out of a file's text, and its text into messages.

use anyhow::{Result, anyhow};

/// Reads decimal digits. `what` names the value in the error.
pub fn parse_number(what: &str, cell: &str) -> Result<u64> {
    let refusal =
        |_| anyhow!("the {what} {} is not a whole number in plain digits below 2^64", excerpt(cell));
    cell.trim().parse().map_err(refusal)
}

/// Reads what C's `%p` prints.
pub(crate) fn parse_pointer(what: &str, text: &str) -> Result<u64> {
    let digits = if text.eq_ignore_ascii_case("(nil)") {
        "0"
    } else {
        text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text)
    };
    u64::from_str_radix(digits, 16)
        .map_err(|_| anyhow!("the {what} {} is not a hexadecimal address", excerpt(text)))
}

/// Quoted, escaped, and short enough for a message.
pub fn excerpt(text: &str) -> String {
    format!("{:?}", clip(text, 80))
}

pub(crate) fn clip(text: &str, most_characters: usize) -> &str {
    &text[..text.char_indices().nth(most_characters).map_or(text.len(), |(at, _)| at)]
}
