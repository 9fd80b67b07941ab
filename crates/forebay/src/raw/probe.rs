//! Telling the host's memory from another library's device memory, which the host must not touch.

use std::cell::Cell;

use crate::Address;

/// Drivers reserve addresses in whole units of this size, so one answer serves a unit.
const UNIT_BITS: u32 = 21;
/// No pointer has a bit from this one up.
const POINTER_BITS: u32 = 52;

thread_local!(static READABLE_UNITS: [Cell<u64>; 256] = const { [const { Cell::new(u64::MAX) }; 256] });

/// `false` only if the host surely cannot read the first or the last of these bytes.
#[inline]
pub(super) fn may_be_readable(Address(first): Address, bytes: u64) -> bool {
    let Some(last) = first.checked_add(bytes.saturating_sub(1)) else { return false };
    may_read(first) && (first >> UNIT_BITS == last >> UNIT_BITS || may_read(last))
}

#[inline]
fn may_read(address: u64) -> bool {
    let unit = address >> UNIT_BITS;
    READABLE_UNITS.with(|units| {
        let known = &units[unit as usize % units.len()];
        if known.get() != unit && address != 0 && address >> POINTER_BITS == 0 && system_can_read(address) {
            known.set(unit);
        }
        known.get() == unit
    })
}

/// A futex call that moves no waiter only compares a word, and says so if it cannot.
#[cfg(target_os = "linux")]
#[cold]
fn system_can_read(address: u64) -> bool {
    let (word, operation) = (address & !3, libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG);
    // SAFETY: the kernel checks the address, and writes nothing.
    let result = unsafe { libc::syscall(libc::SYS_futex, word, operation, 0usize, 0usize, word, 0usize) };
    result >= 0 || std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}

#[cfg(not(target_os = "linux"))]
fn system_can_read(_address: u64) -> bool {
    true
}
