//! Strings, arrays and other plain values as C passes them.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use forebay::Address;
use parking_lot::RwLock;

use crate::device_info::FOREBAY_NAME_BYTES;
use crate::status::{Failure, Result};

/// Where a result goes.
pub(crate) type Slot<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// A string of the caller's, or null. Only C makes one, and it is used only in the call that brought it.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    fn as_c_str(&self) -> Option<&CStr> {
        // SAFETY: the caller's promise.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }

    pub(crate) fn lossy(&self) -> Cow<'_, str> {
        self.as_c_str().unwrap_or_default().to_string_lossy()
    }

    pub(crate) fn optional(&self, what: &str) -> Result<Option<&str>> {
        self.as_c_str()
            .map(CStr::to_str)
            .transpose()
            .map_err(|_| Failure::argument(format!("{what} is not UTF-8")))
    }

    pub(crate) fn get(&self, what: &str) -> Result<&str> {
        required(self.optional(what)?, what)
    }

    /// One that a record has room for.
    pub(crate) fn name(&self) -> Result<&str> {
        let name = Some(self.get("the name")?).filter(|name| name.len() < FOREBAY_NAME_BYTES);
        name.ok_or_else(|| Failure::argument(format!("a name has at most {} bytes", FOREBAY_NAME_BYTES - 1)))
    }

    /// Arenas keep their statistics by name for good, so each distinct name is kept for good too.
    pub(crate) fn lasting_name(&self) -> Result<&'static str> {
        static NAMES: RwLock<BTreeSet<&str>> = RwLock::new(BTreeSet::new());
        let name = self.name()?;
        let known = NAMES.read().get(name).copied();
        Ok(known.unwrap_or_else(|| {
            let kept: &str = Box::leak(name.into());
            NAMES.write().insert(kept);
            kept
        }))
    }
}

/// What the caller wants its callback to be given, on whichever thread that runs.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct User(pub(crate) *mut c_void);

// SAFETY: Forebay only passes it back.
unsafe impl Send for User {}
// SAFETY: as above.
unsafe impl Sync for User {}

#[inline(always)]
pub(crate) fn required<T>(argument: Option<T>, what: &str) -> Result<T> {
    argument.ok_or_else(|| Failure::argument(format_args!("{what} is null")))
}

/// Makes the result only if there is a place for it.
#[inline(always)]
pub(crate) fn put<T>(slot: Slot<'_, T>, make: impl FnOnce() -> Result<T>) -> Result {
    required(slot, "the place for the result")?.write(make()?);
    Ok(())
}

/// As [`put`], for an address.
#[inline(always)]
pub(crate) fn put_pointer(slot: Slot<'_, *mut c_void>, make: impl FnOnce() -> Result<Address>) -> Result {
    put(slot, || make().map(|address| address.0 as *mut c_void))
}

/// As [`put`], for a text that lasts until this thread asks for the next.
pub(crate) fn put_text(slot: Slot<'_, *const c_char>, make: impl FnOnce() -> Result<String>) -> Result {
    thread_local!(static KEPT: RefCell<CString> = RefCell::default());
    put(slot, || {
        KEPT.set(c_string(&make()?));
        Ok(KEPT.with_borrow(|kept| kept.as_ptr()))
    })
}

#[inline(always)]
pub(crate) fn address(pointer: *const c_void) -> Address {
    Address(pointer as u64)
}

/// # Safety
/// Unless it is null, `first` points to `count` elements that last for `'a`.
pub(crate) unsafe fn array<'a, T>(first: *const T, count: usize, what: &str) -> Result<&'a [T]> {
    match count.checked_mul(size_of::<T>()) {
        Some(0) => Ok(&[]),
        _ if first.is_null() => required(None, what),
        Some(bytes) if bytes <= isize::MAX as usize => {
            // SAFETY: the caller's promise.
            Ok(unsafe { std::slice::from_raw_parts(first, count) })
        }
        _ => Err(Failure::argument(format!("the size of {what} overflows"))),
    }
}

/// The choice that a constant numbers.
pub(crate) fn pick<T: Copy>(number: u32, choices: &[T], what: &str) -> Result<T> {
    choices.get(number as usize).copied().ok_or_else(|| Failure::argument(format!("{number} is no {what}")))
}

/// Undoes [`pick`].
pub(crate) fn number_of<T: PartialEq>(choice: T, choices: &[T]) -> u32 {
    choices.iter().take_while(|known| **known != choice).count() as u32
}

pub(crate) fn nth<T>(all: &[T], index: usize) -> Result<&T> {
    all.get(index)
        .ok_or_else(|| Failure::argument(format!("the index is {index}, and there are {}", all.len())))
}

pub(crate) fn duration(seconds: f64) -> Result<Duration> {
    match Duration::try_from_secs_f64(seconds) {
        Err(_) if seconds > 0.0 => Ok(Duration::MAX),
        duration => duration.map_err(|_| Failure::argument(format!("{seconds} is no number of seconds"))),
    }
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// As much of `text` as a record has room for.
pub(crate) fn field(text: &str) -> [c_char; FOREBAY_NAME_BYTES] {
    let kept = &text.as_bytes()[..text.floor_char_boundary(FOREBAY_NAME_BYTES - 1)];
    std::array::from_fn(|index| kept.get(index).map_or(0, |&byte| byte as c_char))
}
