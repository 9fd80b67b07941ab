//! The traits that libomp leaves to this library: alignment, the pool's size and the fallbacks.

use std::collections::BTreeMap;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::devices::Source;
use crate::forebay::Forebay;
use crate::libomp::{
    ABORT_FALLBACK, ALLOCATOR_FALLBACK, Allocator, DEFAULT_ALLOCATOR, Descriptor, Handle, LAST_PREDEFINED,
    LLVM_HOST_SPACE, NULL_FALLBACK, Routines, Space,
};
use crate::{Result, complain};

/// That of every built-in pool.
const POOL_ALIGNMENT: usize = 256;
/// If `omp_free` is not given the allocator, libomp frees what the descriptor names. This makes that crash, as it does
/// for device memory, instead of leaking or corrupting.
const NOT_LIBOMPS: usize = 4096;

static LIVE: Mutex<BTreeMap<usize, Origin>> = Mutex::new(BTreeMap::new());

enum Origin {
    /// `charge` is the allocator whose pool size it counts against, and by how much.
    Pool {
        base: usize,
        charge: Option<(Handle, u64)>,
    },
    Fallback(Handle),
}

/// `None` for an allocator that libomp serves itself.
///
/// # Safety
/// The layout has been verified, and the allocator is live for `'a`.
unsafe fn record_of<'a>(allocator: Handle) -> Option<&'a Allocator> {
    // SAFETY: the caller's promise.
    (allocator > LAST_PREDEFINED)
        .then(|| unsafe { &*(allocator as *const Allocator) })
        .filter(|record| record.space > LAST_PREDEFINED)
}

/// Zero if the fallback says so.
///
/// # Safety
/// The allocator and its fallbacks are live.
pub(crate) unsafe fn allocate(omp: &Routines, bytes: usize, mut allocator: Handle) -> Result<usize> {
    let mut alignment = 1;
    // SAFETY: the caller's promise, and `omp` shows that the layout has been verified.
    while let Some(record) = unsafe { record_of(allocator) } {
        // SAFETY: as above; libomp keeps every space until it ends.
        let (space, ids) = unsafe {
            let space = &*(record.space as *const Space);
            (space, std::slice::from_raw_parts(space.resources, space.count.max(0) as usize))
        };
        let source = Source::of(ids, record.is_pinned != 0 || space.base == LLVM_HOST_SPACE)?;
        alignment = record.alignment.max(alignment);
        let problem = match from_pool(&source, record, bytes, alignment) {
            Ok(pointer) => return Ok(pointer),
            Err(problem) => problem,
        };
        allocator = match record.fallback {
            NULL_FALLBACK => return Ok(0),
            ABORT_FALLBACK => {
                complain(&format!("{problem}; the fallback is to abort"));
                std::process::abort()
            }
            ALLOCATOR_FALLBACK if record.fallback_allocator == 0 => {
                return Err(format!("{problem}, and `fb_data` is missing"));
            }
            ALLOCATOR_FALLBACK => record.fallback_allocator,
            _ => {
                static WARNED: Once = Once::new();
                WARNED.call_once(|| {
                    complain(&format!("{problem}; the fallback is host memory, which a kernel may not reach"))
                });
                DEFAULT_ALLOCATOR
            }
        };
    }
    // SAFETY: the call follows omp.h.
    let pointer = unsafe { (omp.aligned_alloc)(alignment, bytes, allocator) };
    if pointer != 0 {
        // That allocator may itself have fallen back to one of this library's.
        LIVE.lock().entry(pointer).or_insert(Origin::Fallback(allocator));
    }
    Ok(pointer)
}

fn from_pool(source: &Source, record: &Allocator, bytes: usize, alignment: usize) -> Result<usize> {
    let (allocator, forebay) = (std::ptr::from_ref(record) as Handle, Forebay::get()?);
    let charge = (record.pool_size > 0).then_some((allocator, bytes as u64));
    if charge.is_some() {
        let add = |used: u64| used.checked_add(bytes as u64).filter(|&used| used <= record.pool_size);
        record.pool_used.try_update(Relaxed, Relaxed, add).map_err(|used| {
            format!("{bytes} bytes do not fit beside {used} in a pool_size of {}", record.pool_size)
        })?;
    }
    let (alignment, below) =
        (alignment.max(POOL_ALIGNMENT), if source.is_on_host { POOL_ALIGNMENT } else { 0 });
    let base = forebay.allocate(source.pool, bytes.saturating_add(below + (alignment - POOL_ALIGNMENT)));
    let base =
        base.inspect_err(|_| _ = charge.map(|(_, bytes)| record.pool_used.fetch_sub(bytes, Relaxed)))?;
    let pointer = (base + below).next_multiple_of(alignment);
    if source.is_on_host {
        let descriptor = Descriptor {
            allocated: NOT_LIBOMPS,
            allocated_bytes: bytes + below,
            bytes,
            aligned: pointer,
            allocator: DEFAULT_ALLOCATOR,
        };
        // SAFETY: those bytes are in the new allocation, which the host may write at once.
        unsafe { (pointer as *mut Descriptor).sub(1).write(descriptor) };
    }
    LIVE.lock().insert(pointer, Origin::Pool { base, charge });
    Ok(pointer)
}

/// # Safety
/// Nothing uses the memory from now on, and the allocator that gave it is live.
pub(crate) unsafe fn free(omp: &Routines, pointer: usize) -> Result<()> {
    let origin = LIVE.lock().remove(&pointer);
    // SAFETY: the caller's promise.
    unsafe {
        match origin.ok_or_else(|| {
            format!("cannot free {pointer:#x}: no device allocator gave it, or it has been freed already")
        })? {
            Origin::Fallback(allocator) => (omp.free)(pointer, allocator),
            Origin::Pool { base, charge } => {
                Forebay::get()?.free(base)?;
                if let Some((record, bytes)) =
                    charge.and_then(|(allocator, bytes)| Some((record_of(allocator)?, bytes)))
                {
                    record.pool_used.fetch_sub(bytes, Relaxed);
                }
            }
        }
    }
    Ok(())
}
