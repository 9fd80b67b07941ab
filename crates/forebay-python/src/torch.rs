//! The calls of `torch_allocator.cpp`, which declares them again.
//!
//! Each `unsafe` one takes valid pointers, and streams of the device that it names. Those that return a [`Status`]
//! leave their message for [`forebay_torch_error`].

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use forebay::guest::{Account, Checkpoint, GraphPoolId, GuestStream, Guests, Tally};
use forebay::{Address, Error, Result};

use crate::device::Opened;
use crate::frames::with_frames_if_attached;

const ACCOUNT: Account = 0;
/// PyTorch counts devices in a signed byte.
static DEVICES: [OnceLock<&Opened>; 128] = [const { OnceLock::new() }; 128];

thread_local!(static MESSAGE: RefCell<CString> = RefCell::default());

#[repr(C)]
enum Status {
    Done,
    OutOfMemory,
    Failed,
}

#[derive(Default)]
#[repr(C)]
struct Stats {
    tally: Tally,
    reserved: u64,
    peak_reserved: u64,
    driver_allocations: u64,
}

fn guests(device: c_int) -> Result<&'static Arc<Guests>> {
    let known = DEVICES.get(device as usize);
    let open = || {
        Opened::named(Some(&format!("cuda:{device}")))
            .map(|opened| known.map_or(opened, |known| *known.get_or_init(|| opened)))
    };
    Ok(&known.and_then(OnceLock::get).copied().map_or_else(open, Ok)?.guests)
}

/// Those that PyTorch has used. Opening another would cost its memory a context.
fn in_use() -> impl Iterator<Item = (c_int, &'static Arc<Guests>)> {
    (0..).zip(&DEVICES).filter_map(|(device, opened)| Some((device, &opened.get()?.guests)))
}

fn if_in_use(device: c_int) -> Option<&'static Arc<Guests>> {
    DEVICES.get(device as usize)?.get().map(|opened| &opened.guests)
}

fn answer(call: impl FnOnce() -> Result<()>) -> Status {
    let (status, message) = match catch_unwind(AssertUnwindSafe(|| with_frames_if_attached(call))) {
        Ok(Ok(())) => return Status::Done,
        Ok(Err(error @ (Error::OutOfMemory(_) | Error::SizeOverflow { .. }))) => {
            (Status::OutOfMemory, error.to_string())
        }
        Ok(Err(error)) => (Status::Failed, error.to_string()),
        Err(_) => (Status::Failed, "Forebay panicked".to_owned()),
    };
    // A tensor can be freed while its thread ends.
    _ = MESSAGE.try_with(|known| known.replace(CString::new(message).unwrap_or_default()));
    status
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"the thread is ending".as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn forebay_torch_allocate(
    device: c_int,
    stream: GuestStream,
    pool: Option<&GraphPoolId>,
    bytes: u64,
    address: &mut Address,
) -> Status {
    answer(|| {
        // SAFETY: the caller's promise.
        unsafe { guests(device)?.allocate(ACCOUNT, stream, pool.copied(), bytes) }
            .map(|placed| *address = placed)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn forebay_torch_free(
    address: Address,
    current: extern "C" fn(c_int) -> GuestStream,
    device: &mut c_int,
    bytes: &mut u64,
) -> Status {
    answer(|| {
        for (index, guests) in in_use() {
            // SAFETY: the caller's promise.
            if let Some(freed) = unsafe { guests.free(address, || Some(current(index))) }? {
                (*device, *bytes) = (index, freed);
                return Ok(());
            }
        }
        Err(Error::BadAddress {
            operation: "free",
            address: address.0,
            problem: "PyTorch has no such block of Forebay's".into(),
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn forebay_torch_record(address: Address, owner: c_int, stream: GuestStream) -> Status {
    // SAFETY: the caller's promise.
    answer(|| unsafe { guests(owner)?.record_use(address, stream) }.map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_trim() -> Status {
    answer(|| in_use().try_for_each(|(_, guests)| guests.trim().map(drop)))
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_stats(device: c_int, stats: &mut Stats) {
    *stats = if_in_use(device).map_or_else(Stats::default, |guests| {
        let pool = guests.device().pool().stats();
        Stats {
            tally: guests.tally(ACCOUNT),
            reserved: pool.reserved_bytes,
            peak_reserved: pool.peak_reserved_bytes,
            driver_allocations: pool.driver_allocations,
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_reset_peaks(device: c_int) {
    if_in_use(device).into_iter().for_each(|guests| guests.reset_peaks(ACCOUNT));
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_reset_sums(device: c_int) {
    if_in_use(device).into_iter().for_each(|guests| guests.reset_sums(ACCOUNT));
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_set_fraction(device: c_int, fraction: f64) -> Status {
    answer(|| {
        let device = guests(device)?.device();
        device
            .pool()
            .set_limit((fraction < 1.0).then(|| (fraction * device.properties().total_memory as f64) as u64))
    })
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_fraction(device: c_int) -> f64 {
    let device = if_in_use(device).map(|guests| guests.device());
    device
        .and_then(|device| Some(device.pool().limit()? as f64 / device.properties().total_memory as f64))
        .unwrap_or(1.0)
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_largest(device: c_int, bytes: &mut u64) -> Status {
    answer(|| guests(device)?.largest_allocation().map(|largest| *bytes = largest))
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_admit_peer(owner: c_int, peer: c_int) -> Status {
    answer(|| guests(owner)?.admit_peer(guests(peer)?.device()))
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_hold(device: c_int, pool: &GraphPoolId) -> Status {
    answer(|| guests(device).map(|guests| guests.hold(*pool)))
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_release(device: c_int, pool: &GraphPoolId) {
    if_in_use(device).into_iter().for_each(|guests| guests.release(*pool));
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_holders(device: c_int, pool: &GraphPoolId) -> u32 {
    if_in_use(device).map_or(0, |guests| guests.holders(*pool))
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_begin_capture(device: c_int, pool: &GraphPoolId) -> Status {
    answer(|| guests(device).map(|guests| guests.begin_capture(*pool)))
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_end_capture(device: c_int, pool: &GraphPoolId) -> Status {
    answer(|| guests(device)?.end_capture(*pool))
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_checkpoint(
    device: c_int,
    pool: &GraphPoolId,
    checkpoint: &mut *mut c_void,
) -> Status {
    answer(|| {
        guests(device)?.checkpoint(*pool).map(|taken| *checkpoint = Box::into_raw(Box::new(taken)).cast())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn forebay_torch_drop_checkpoint(checkpoint: *mut c_void) {
    // SAFETY: it is the box of `forebay_torch_checkpoint`, passed once.
    drop(unsafe { Box::from_raw(checkpoint.cast::<Checkpoint>()) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn forebay_torch_restore(
    device: c_int,
    checkpoint: *const c_void,
    list: *mut c_void,
    add: extern "C" fn(*mut c_void, Address, bool),
) -> Status {
    answer(|| {
        // SAFETY: the checkpoint is live, and PyTorch disarms the tensors of the freed blocks.
        let restored = unsafe { guests(device)?.restore(&*checkpoint.cast()) }?;
        restored.freed.into_iter().for_each(|address| add(list, address, false));
        restored.allocated.into_iter().for_each(|address| add(list, address, true));
        Ok(())
    })
}

#[repr(C)]
struct Block {
    address: Address,
    bytes: u64,
    stream: usize,
    /// Zeros for none.
    pool: GraphPoolId,
    device: c_int,
}

#[unsafe(no_mangle)]
extern "C" fn forebay_torch_blocks(list: *mut c_void, add: extern "C" fn(*mut c_void, &Block)) {
    for (device, guests) in in_use() {
        for block in guests.blocks(ACCOUNT) {
            add(
                list,
                &Block {
                    address: block.address,
                    bytes: block.bytes,
                    stream: block.stream.0,
                    pool: block.graph_pool.unwrap_or_default(),
                    device,
                },
            );
        }
    }
}
