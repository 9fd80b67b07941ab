//! Pools, by name.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;

use forebay::{Pool, PoolOptions, Space};
use parking_lot::Mutex;

use crate::device::{self, OpenDevice};
use crate::handle::{self, get};
use crate::pool_options::{KINDS, forebay_memory_kind, forebay_pool_options};
use crate::status::{FOREBAY_ERROR_UNAVAILABLE, Failure, Result, forebay_status, guard};
use crate::values::{Text, User, number_of, put, required};

const BUILT_IN: [&str; 4] = ["default", "pinned", "managed", "host"];

/// A `forebay_pool`.
pub struct NamedPool {
    pub(crate) pool: Pool,
    pub(crate) device: &'static OpenDevice,
}

/// A device's pools' handles.
#[derive(Default)]
pub(crate) struct PoolNames(Mutex<BTreeMap<String, usize>>);

/// What a pool serves.
#[repr(C)]
pub struct forebay_pool_info {
    /// The device whose streams can use it.
    pub device: *mut OpenDevice,
    /// Who can address its memory.
    pub kind: forebay_memory_kind,
    /// Whether the host can.
    pub is_on_host: bool,
}

/// A pool's counters. Sizes are in bytes.
#[repr(C)]
pub struct forebay_pool_stats {
    /// Allocations so far, empty ones aside.
    pub allocations: u64,
    /// Those that ran out of memory.
    pub failures: u64,
    /// The size of all live allocations, as they were asked for.
    pub live_bytes: u64,
    /// The most that that has been.
    pub peak_live_bytes: u64,
    /// What the pool holds from the driver, live or idle.
    pub reserved_bytes: u64,
    /// The most that that has been.
    pub peak_reserved_bytes: u64,
    /// Pages and chunks that the pool has asked the driver for.
    pub driver_allocations: u64,
    /// Times that a page was mapped at a new address.
    pub pages_moved: u64,
    /// The time that that took.
    pub page_move_seconds: f64,
}

/// Runs on a thread whose allocation is about to fail. It returns true if it has made room, for another try.
pub type forebay_out_of_memory_hook = Option<extern "C" fn(asked_bytes: u64, user: User) -> bool>;

fn built_in(device: &'static OpenDevice, name: &str) -> Result<*mut NamedPool> {
    let of = |space| {
        Pool::new(&device.device, PoolOptions { name: name.to_owned(), space, ..PoolOptions::default() })
    };
    let pool = match name {
        "default" => device.device.pool().clone(),
        "pinned" => device.device.pinned_pool().clone(),
        "managed" => of(Space::Managed)?,
        "host" => of(Space::Host(Default::default()))?,
        _ => {
            return Err(Failure::new(
                FOREBAY_ERROR_UNAVAILABLE,
                format!("{} has no pool named {name:?}", device.device.name()),
            ));
        }
    };
    handle::create_lasting(Box::leak(Box::new(NamedPool { pool, device })))
}

/// The pool of that name. Every device has "default", "pinned" and "host", and "managed" if it has such memory.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pool_find(
    device: *mut OpenDevice,
    name: Text,
    pool: Option<&mut MaybeUninit<*mut NamedPool>>,
) -> forebay_status {
    guard(|| {
        let (device, name) = (device::get(device)?, name.name()?);
        put(pool, || {
            let mut names = device.pools.0.lock();
            let known = names.get(name).map(|&handle| Ok(handle as *mut NamedPool));
            known.unwrap_or_else(|| {
                built_in(device, name).inspect(|handle| _ = names.insert(name.to_owned(), handle.addr()))
            })
        })
    })
}

/// A new pool, under a name that the device has no other of. Null options are the defaults.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pool_create(
    device: *mut OpenDevice,
    name: Text,
    options: Option<&forebay_pool_options>,
    pool: Option<&mut MaybeUninit<*mut NamedPool>>,
) -> forebay_status {
    guard(|| {
        let (device, name) = (device::get(device)?, name.name()?);
        let require_unused = |names: &BTreeMap<String, usize>| {
            let is_used = BUILT_IN.contains(&name) || names.contains_key(name);
            if is_used {
                Err(Failure::argument(format!("{} already has a pool named {name:?}", device.device.name())))
            } else {
                Ok(())
            }
        };
        put(pool, || {
            // No lock is held meanwhile, because a chunk source may look for another pool.
            require_unused(&device.pools.0.lock())?;
            let options =
                options.map_or(Ok(PoolOptions::default()), |options| options.translate(&device.device))?;
            let pool = Pool::new(&device.device, PoolOptions { name: name.to_owned(), ..options })?;
            let mut names = device.pools.0.lock();
            require_unused(&names)?;
            handle::create(NamedPool { pool: pool.clone(), device })
                .inspect(|handle| _ = names.insert(name.to_owned(), handle.addr()))
        })
    })
}

/// Ends the handle and frees the name. Its memory goes back once its last allocation and stream are gone.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pool_destroy(pool: *mut NamedPool) -> forebay_status {
    guard(|| {
        handle::take(pool).map(|taken| {
            taken.iter().for_each(|named| _ = named.device.pools.0.lock().remove(named.pool.name()))
        })
    })
}

/// Describes it.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pool_describe(
    pool: *mut NamedPool,
    info: Option<&mut MaybeUninit<forebay_pool_info>>,
) -> forebay_status {
    guard(|| {
        let NamedPool { pool, device: OpenDevice { device, .. } } = &*get(pool)?;
        let (kind, is_on_host) = (number_of(pool.kind(), &KINDS), pool.is_on_host());
        put(info, || Ok(forebay_pool_info { device: device::handle_of(device)?, kind, is_on_host }))
    })
}

/// Reads its counters.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pool_read_stats(
    pool: *mut NamedPool,
    stats: Option<&mut MaybeUninit<forebay_pool_stats>>,
) -> forebay_status {
    guard(|| {
        let now = get(pool)?.pool.stats();
        put(stats, || {
            Ok(forebay_pool_stats {
                allocations: now.allocations,
                failures: now.failures,
                live_bytes: now.live_bytes,
                peak_live_bytes: now.peak_live_bytes,
                reserved_bytes: now.reserved_bytes,
                peak_reserved_bytes: now.peak_reserved_bytes,
                driver_allocations: now.driver_allocations,
                pages_moved: now.pages_moved,
                page_move_seconds: now.page_move_time.as_secs_f64(),
            })
        })
    })
}

/// Lowers its peaks to their present values.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pool_reset_peaks(pool: *mut NamedPool) -> forebay_status {
    guard(|| get(pool).map(|named| named.pool.reset_peaks()))
}

/// Grows the pool until it holds at least `bytes`.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pool_reserve(pool: *mut NamedPool, bytes: u64) -> forebay_status {
    guard(|| Ok(get(pool)?.pool.reserve(bytes)?))
}

/// Gives idle memory back, and waits for its work, until the pool holds at most `kept_bytes`.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pool_trim(pool: *mut NamedPool, kept_bytes: u64) -> forebay_status {
    guard(|| Ok(get(pool)?.pool.trim_to(kept_bytes).map(drop)?))
}

/// Changes the limit, which must cover the live bytes. Zero is none.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pool_set_limit(pool: *mut NamedPool, bytes: u64) -> forebay_status {
    guard(|| Ok(get(pool)?.pool.set_limit((bytes > 0).then_some(bytes))?))
}

/// Changes what the pool keeps whenever the host waits for the device. UINT64_MAX is everything.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pool_set_retention(pool: *mut NamedPool, bytes: u64) -> forebay_status {
    guard(|| get(pool).map(|named| named.pool.set_retention((bytes < u64::MAX).then_some(bytes))))
}

/// Sets the hook, in place of any earlier one.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pool_set_out_of_memory_hook(
    pool: *mut NamedPool,
    hook: forebay_out_of_memory_hook,
    user: User,
) -> forebay_status {
    guard(|| {
        let hook = required(hook, "the hook")?;
        get(pool).map(|named| named.pool.set_out_of_memory_hook(move |shortage| hook(shortage.asked, user)))
    })
}
