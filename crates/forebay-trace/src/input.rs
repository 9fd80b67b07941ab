//! A file's bytes, within limits.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use flate2::bufread::MultiGzDecoder;

const BUFFER_BYTES: usize = 64 << 10;
/// Logs shrink 10 to 50 times, and a bomb about 1,000 times.
const MOST_INFLATION: u64 = 250;
/// A short log that ends in a run of NULs shrinks as a bomb does.
const FREELY_INFLATED_BYTES: u64 = 128 << 20;

fn over_limit(limit: u64) -> io::Error {
    io::Error::other(format!("it is over the limit of {}", ByteSize(limit)))
}

/// Opens a file that is shorter than `limit`, and gives its length. A pipe's is 0, so bound the reading too.
pub fn open(path: &Path, limit: u64) -> Result<(File, u64)> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    ensure!(length < limit, over_limit(limit));
    Ok((file, length))
}

/// Buffers `bytes`, and fails on reaching `limit`.
pub fn bounded(bytes: impl Read, limit: u64) -> impl BufRead {
    BufReader::with_capacity(BUFFER_BYTES, Bounded { bytes, count: 0, limit })
}

struct Bounded<R> {
    bytes: R,
    count: u64,
    limit: u64,
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.count += count as u64;
        if self.count < self.limit { Ok(count) } else { Err(over_limit(self.limit)) }
    }
}

/// The first bytes, and a reader that still has them. A pipe may deliver fewer in one read.
pub(crate) fn peek(mut bytes: impl Read) -> io::Result<(Vec<u8>, impl Read)> {
    let mut start = Vec::new();
    bytes.by_ref().take(64).read_to_end(&mut start)?;
    Ok((start.clone(), Cursor::new(start).chain(bytes)))
}

/// `bytes`, inflated if they are gzipped.
pub(crate) fn inflated<'a>(bytes: impl Read + 'a, limit: u64) -> io::Result<Box<dyn Read + 'a>> {
    let (start, bytes) = peek(bytes)?;
    if !start.starts_with(b"\x1f\x8b") {
        return Ok(Box::new(bytes));
    }
    let decoder = MultiGzDecoder::new(BufReader::new(Bounded { bytes, count: 0, limit }));
    Ok(Box::new(Inflater { decoder, count: 0 }))
}

struct Inflater<R> {
    decoder: MultiGzDecoder<BufReader<Bounded<R>>>,
    count: u64,
}

impl<R: Read> Read for Inflater<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damaged = |error| io::Error::other(format!("the gzip data is cut off or corrupt: {error}"));
        let count = self.decoder.read(buffer).map_err(damaged)?;
        self.count += count as u64;
        if self.count > FREELY_INFLATED_BYTES.max(self.decoder.get_ref().get_ref().count * MOST_INFLATION) {
            let advice = "if it is a real log, decompress it first";
            return Err(io::Error::other(format!("it inflates more than {MOST_INFLATION} times; {advice}")));
        }
        Ok(count)
    }
}

/// Text without the run of NULs that a killed program leaves at the end of its log.
pub(crate) struct Unpadded<R> {
    bytes: R,
    in_padding: bool,
}

impl<R> Unpadded<R> {
    pub(crate) fn new(bytes: R) -> Self {
        Self { bytes, in_padding: false }
    }
}

impl<R: Read> Read for Unpadded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.bytes.read(buffer)?;
            let read = &buffer[..count];
            if count == 0 || !(self.in_padding || read.contains(&0)) {
                return Ok(count);
            }
            let text = if self.in_padding { 0 } else { read.iter().take_while(|&&byte| byte != 0).count() };
            if read[text..].iter().fold(0, |bits, byte| bits | byte) != 0 {
                return Err(io::Error::other(
                    "the text is not UTF-8, or is corrupt: it has NUL bytes before its end, as UTF-16 does",
                ));
            }
            self.in_padding = true;
            if text > 0 {
                return Ok(text);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_pipe_stops_at_the_limit() {
        let error = io::copy(&mut bounded(io::repeat(b'\n'), 1 << 20), &mut io::sink()).unwrap_err();
        assert_eq!(error.to_string(), "it is over the limit of 1.0 MiB");
    }
}
