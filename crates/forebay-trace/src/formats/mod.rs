//! Telling the formats apart by their first bytes.

mod pytorch;
mod rmm;
mod umpire;

use std::io::Read;

use anyhow::{Result, bail};

pub use self::rmm::write_csv;
use crate::Log;
use crate::input::{Unpadded, bounded, inflated, peek};

/// A log is shorter than this, before and after it is inflated.
pub const MOST_FILE_BYTES: u64 = 8 << 30;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Reads a log of any format, gzipped or not.
///
/// `pool` is a pool's name, or the part before its `/` for all the pools of a device. The default is the
/// pool with the highest peak, or in Umpire's logs the resource with the highest.
pub fn read(bytes: impl Read, pool: Option<&str>) -> Result<Log> {
    let (start, mut bytes) = peek(inflated(bytes, MOST_FILE_BYTES)?)?;
    let text = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&start);
    bytes.read_exact(&mut vec![0; start.len() - text.len()])?;
    let ledger = match text.trim_ascii_start() {
        [0x80, ..] => pytorch::read(bounded(bytes, MOST_FILE_BYTES))?,
        [b'P', b'K', 3, 4, ..] => bail!("it is a zip archive, such as a workbook or what torch.save writes"),
        [0x1f, 0x8b, ..] => bail!("it is gzipped twice"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', ..] | [b'B', b'Z', b'h', ..] => {
            bail!("it is compressed, but not with gzip; decompress it first")
        }
        [b'[', ..] => bail!("it is a JSON array, but Umpire's logs have one object a line"),
        [b'{', ..] => umpire::read(as_text(bytes))?,
        _ => rmm::read(as_text(bytes))?,
    };
    ledger.select(pool)
}

fn as_text(bytes: impl Read) -> impl std::io::BufRead {
    std::io::BufReader::with_capacity(64 << 10, Unpadded::new(bounded(bytes, MOST_FILE_BYTES)))
}
