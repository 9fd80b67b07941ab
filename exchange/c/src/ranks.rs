//! The ranks, their shareable memory and their timers.

use std::ffi::{c_char, c_int};
use std::fs::File;

use forebay::{Buffer, Device};
use forebay_exchange::mpi::{environment, ffi};
use forebay_exchange::{Error, ErrorKind, Ranks};

use crate::boundary::{Handle, Out, destroy, guard, invalid, keep, keep_as, required, text, with};

#[unsafe(no_mangle)]
extern "C" fn forebay_ranks_create_f(
    communicator: ffi::RSMPI_Fint,
    device: *const c_char,
    out: Out<'_, Handle>,
) -> c_int {
    guard(|| {
        if !environment::is_initialized() || environment::is_finalized() {
            return Err(Error::new(ErrorKind::Unavailable, "MPI is not running"));
        }
        // SAFETY: the caller's promise.
        let ranks = unsafe {
            let open = || Ok(text(device)?.map_or_else(Device::best, Device::open)?);
            Ranks::from_raw(ffi::RSMPI_Comm_f2c(communicator), open)?
        };
        ranks.agree(required(out, "ranks"))?.write(keep(ranks));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn forebay_ranks_destroy(ranks: Handle) -> c_int {
    destroy::<Ranks>(ranks)
}

#[unsafe(no_mangle)]
extern "C" fn forebay_ranks_alloc(ranks: Handle, bytes: usize, out: Out<'_, usize>) -> c_int {
    guard(|| {
        let (out, buffer) = with(ranks, |ranks: &mut Ranks| {
            let (out, pool) = (ranks.agree(required(out, "pointer"))?, ranks.shareable_pool(bytes)?);
            let buffer = ranks.device().stream().and_then(|stream| pool.alloc::<u8>(&stream, bytes.max(1)));
            Ok((out, ranks.agree(buffer)?))
        })?;
        out.write(keep_as(buffer.address().0 as usize, buffer));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn forebay_ranks_free(pointer: usize) -> c_int {
    if pointer == 0 { 0 } else { destroy::<Buffer<u8>>(pointer) }
}

#[unsafe(no_mangle)]
extern "C" fn forebay_ranks_start_timers(ranks: Handle) -> c_int {
    guard(|| with(ranks, |ranks: &mut Ranks| Ok(ranks.device().start_timers()?)))
}

#[unsafe(no_mangle)]
extern "C" fn forebay_ranks_stop_timers(ranks: Handle, path: *const c_char) -> c_int {
    guard(|| {
        with(ranks, |ranks: &mut Ranks| {
            // SAFETY: the caller's promise.
            let path = required(unsafe { text(path) }?, "timeline_path")?;
            let unwritable = |error| invalid(format!("cannot write {path}: {error}"));
            ranks.device().read_timers()?;
            let file = File::create(path).map_err(unwritable)?;
            ranks.device().stop_timers()?.write_timeline(file).map_err(unwritable)
        })
    })
}
