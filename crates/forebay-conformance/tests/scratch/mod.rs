//! For back ends whose kernels reach the host's memory only through scratch.

use forebay::{Address, Device};
use forebay_hal::{Pattern, Piece, Priority};

/// Gathers `len` bytes of the host's from a mebibyte of the device's, compares them, and scatters the last back, each
/// with one call.
pub fn pass_through_scratch(device: &Device, len: usize) {
    const PIECE: usize = Piece::MOST_BYTES as usize - 3;
    let (stream, backend) = (device.stream().unwrap(), device.backend());
    let cycle = Vec::from_iter((0..1 << 20).map(|index| (index % 251) as u8));
    let (source, mut host) = (stream.upload(&cycle).unwrap(), vec![0u8; len / PIECE * PIECE]);
    let (back, count) = (stream.alloc::<u8>(40 << 20).unwrap(), stream.alloc_zeroed::<u64>(1).unwrap());
    let (start, returned) = (Address(host.as_mut_ptr() as u64), back.len() / PIECE * PIECE);
    let table = |len: usize, ends: &dyn Fn(u64) -> (Address, Address)| {
        let piece = |(to, from)| Piece { to, from, bytes: PIECE as u64 };
        Vec::from_iter((0..len as u64).step_by(PIECE).map(ends).map(piece))
    };
    let down = table(host.len(), &|at| (start + at, source.address() + at % 251));
    let up = table(returned, &|at| (back.address() + at, start + (host.len() - returned) as u64 + at));
    stream.synchronize().unwrap();
    // SAFETY: every range is live and used only here until the wait, and these back ends read a table at once.
    unsafe {
        let (own, zero) = (backend.create_stream(Priority::Normal).unwrap(), Pattern::ZERO);
        backend.copy_pieces(own, &down).unwrap();
        backend.count_differences(own, count.address(), start, host.len() as u64, zero).unwrap();
        backend.copy_pieces(own, &up).unwrap();
        backend.synchronize_stream(own).and_then(|()| backend.destroy_stream(own)).unwrap();
    }
    assert!(host.chunks(251 << 12).all(|part| *part == cycle[..part.len()]));
    assert_eq!(stream.download(&count).unwrap(), [(host.len() - host.len().div_ceil(251)) as u64]);
    assert!(stream.download(&back.slice(..returned).unwrap()).unwrap() == host[host.len() - returned..]);
}
