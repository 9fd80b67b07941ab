//! Handles: numbers in the shape of pointers, which are checked against a table and never followed.
//!
//! A handle is a *tag* above a place's index, and a place's state is the same tag above a count of the calls that are
//! using it. A tag has the object's type, whether C may destroy it, and how often the place has been used.

use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use parking_lot::Mutex;

use crate::status::{FOREBAY_ERROR_HANDLE, FOREBAY_ERROR_OUT_OF_MEMORY, Failure, Result};

const _: () = assert!(size_of::<usize>() == 8, "handles need 64-bit pointers");

const LOW: u64 = (1 << 24) - 1;
/// The count of a place whose one user changes the object.
const EXCLUSIVE: u64 = LOW;
const TYPE_SHIFT: u32 = 24;
const TYPE: u64 = 15 << TYPE_SHIFT;
const BORROWED: u64 = 1 << 28;
const GENERATION: u64 = 1 << 29;
const ROW: usize = 4096;

/// A type that has handles.
pub(crate) trait Handled {
    /// From 1 to 15.
    const NUMBER: u64;
    const NAME: &'static str;
}

macro_rules! handled {
    ($($number:literal $name:literal $type:ty,)*) => {$(
        impl Handled for $type {
            const NUMBER: u64 = $number;
            const NAME: &'static str = $name;
        }
    )*};
}
handled! {
    1 "device" crate::device::OpenDevice,
    2 "stream" forebay::Stream,
    3 "event" forebay::Event,
    4 "pool" crate::pool::NamedPool,
    5 "module" forebay::Module,
    6 "kernel" forebay::Kernel,
    7 "constant" crate::kernel::ByteConstant,
    8 "error log" forebay::ErrorLog,
    9 "graph" forebay::Graph,
    10 "arena" forebay::Arena,
    11 "scope" crate::arena::OpenScope<'_>,
    12 "mirror" forebay::raw::Mirror,
    13 "pipeline" crate::pipeline::Batches,
    14 "timings" forebay::Timings,
    15 "report" forebay::PoolReport,
}

/// Threads with handles of their own share no line.
#[derive(Default)]
#[repr(align(64))]
struct Place {
    state: AtomicU64,
    object: AtomicPtr<()>,
}

static ROWS: [OnceLock<Box<[Place]>>; (LOW as usize + 1) / ROW] = [const { OnceLock::new() }; _];
/// The vacant places that have been used, and how many have been.
static VACANT: Mutex<(Vec<u64>, u64)> = Mutex::new((Vec::new(), 0));

fn occupy<T: Handled>(object: *const T, flags: u64) -> Result<*mut T> {
    let (vacant, used) = &mut *VACANT.lock();
    let index = vacant.pop().unwrap_or(*used);
    let row = ROWS
        .get(index as usize / ROW)
        .ok_or_else(|| Failure::new(FOREBAY_ERROR_OUT_OF_MEMORY, "there are too many handles"))?;
    *used = (*used).max(index + 1);
    let place =
        &row.get_or_init(|| std::iter::repeat_with(Place::default).take(ROW).collect())[index as usize % ROW];
    let tag = place.state.load(Relaxed).wrapping_add(GENERATION) | flags | T::NUMBER << TYPE_SHIFT;
    place.object.store(object.cast_mut().cast(), Relaxed);
    place.state.store(tag, Release);
    Ok(std::ptr::without_provenance_mut((tag | index) as usize))
}

/// The place of a live handle, and its tag.
#[inline(always)]
fn find<T: Handled>(handle: *const T) -> Result<(&'static Place, u64)> {
    let (index, tag) = (handle.addr() & LOW as usize, handle.addr() as u64 & !LOW);
    match ROWS[index / ROW].get().and_then(|row| row.get(index % ROW)) {
        Some(place) if tag & TYPE == T::NUMBER << TYPE_SHIFT && place.state.load(Acquire) & !LOW == tag => {
            Ok((place, tag))
        }
        _ if handle.is_null() => Err(refusal::<T>("is null")),
        _ => Err(refusal::<T>("has been destroyed, or is something else")),
    }
}

#[cold]
fn refusal<T: Handled>(problem: &str) -> Failure {
    Failure::new(FOREBAY_ERROR_HANDLE, format!("the {} handle {problem}", T::NAME))
}

/// Changes the state of a live handle's place to what `next` makes of its tag and count.
fn claim<T: Handled>(handle: *const T, next: impl Fn(u64, u64) -> Option<u64>) -> Result<&'static Place> {
    let (place, tag) = find(handle)?;
    let step = |state: u64| next(tag, state & LOW).filter(|_| state & !LOW == tag);
    place
        .state
        .try_update(AcqRel, Acquire, step)
        .map(|_| place)
        .map_err(|_| refusal::<T>("is in use by another call"))
}

/// Ends a handle that no call is using, and returns its object.
fn vacate<T: Handled>(handle: *const T) -> Result<*mut T> {
    let place = claim(handle, |tag, users| (users == 0).then_some(tag & !(GENERATION - 1)))?;
    let object = place.object.load(Relaxed).cast();
    VACANT.lock().0.push(handle.addr() as u64 & LOW);
    Ok(object)
}

pub(crate) fn create<T: Handled + Send>(object: T) -> Result<*mut T> {
    let object = Box::into_raw(Box::new(object));
    // SAFETY: without a handle, nothing else has the box.
    occupy(object, 0).inspect_err(|_| drop(unsafe { Box::from_raw(object) }))
}

/// A handle that lasts as long as the process.
pub(crate) fn create_lasting<T: Handled + Sync>(object: &'static T) -> Result<*mut T> {
    occupy(object, BORROWED)
}

/// Runs `work` with a handle that ends when it returns.
pub(crate) fn lend<T: Handled, R>(object: &T, work: impl FnOnce(*mut T) -> Result<R>) -> Result<R> {
    struct Loan<T: Handled>(*mut T);
    impl<T: Handled> Drop for Loan<T> {
        fn drop(&mut self) {
            // Another thread may be inside a call with it.
            while vacate(self.0).is_err() {
                std::thread::yield_now();
            }
        }
    }
    let loan = Loan(occupy(object, BORROWED)?);
    work(loan.0)
}

/// Ends a handle, and gives its object to the caller to drop. `None` for null.
pub(crate) fn take<T: Handled>(handle: *mut T) -> Result<Option<Box<T>>> {
    if handle.is_null() {
        return Ok(None);
    }
    if find(handle)?.1 & BORROWED != 0 {
        return Err(refusal::<T>("is not yours to destroy"));
    }
    // SAFETY: `create` made the box, and the handle was its only owner.
    vacate(handle).map(|object| Some(unsafe { Box::from_raw(object) }))
}

pub(crate) fn destroy<T: Handled>(handle: *mut T) -> Result {
    take(handle).map(drop)
}

/// Keeps a handle from being destroyed.
pub(crate) struct Held<T, const USERS: u64>(&'static Place, *mut T);

pub(crate) fn get<T: Handled>(handle: *const T) -> Result<Held<T, 1>> {
    let place = claim(handle, |tag, users| (users < EXCLUSIVE - 1).then_some(tag + users + 1))?;
    Ok(Held(place, place.object.load(Relaxed).cast()))
}

/// For types whose handles are never borrowed.
pub(crate) fn get_mut<T: Handled>(handle: *const T) -> Result<Held<T, EXCLUSIVE>> {
    let place = claim(handle, |tag, users| (users == 0 && tag & BORROWED == 0).then_some(tag + EXCLUSIVE))?;
    Ok(Held(place, place.object.load(Relaxed).cast()))
}

/// As [`get`], with no write to the table, for allocating and freeing.
///
/// # Safety
/// The handle is not destroyed while the result is in use.
#[inline(always)]
pub(crate) unsafe fn peek<'a, T: Handled + Sync>(handle: *const T) -> Result<&'a T> {
    // SAFETY: the place has a live `T`, and the caller promises that it stays.
    find(handle).map(|(place, _)| unsafe { &*place.object.load(Relaxed).cast() })
}

impl<T, const USERS: u64> Deref for Held<T, USERS> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the count keeps the object alive, and any other user from changing it.
        unsafe { &*self.1 }
    }
}

impl<T> DerefMut for Held<T, EXCLUSIVE> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the count keeps every other user away, and the table owns the object.
        unsafe { &mut *self.1 }
    }
}

impl<T, const USERS: u64> Drop for Held<T, USERS> {
    fn drop(&mut self) {
        self.0.state.fetch_sub(USERS, Release);
    }
}
