//! Plain values that cross the back-end boundary.

use std::sync::atomic::{AtomicU64, Ordering};

/// A byte of device memory. Adding to it moves within a chunk or an address reservation.
///
/// Where [`Properties::has_pointers`](crate::Properties::has_pointers) holds, it is the pointer that
/// kernels take. Other back ends take theirs from [`make_up`](Self::make_up).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    /// For `bytes` that have no pointer. They lie above every address of the host, and touch no others of any device.
    pub fn make_up(bytes: u64) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1 << 62);
        Self(NEXT.fetch_add((bytes + 1).next_multiple_of(1 << 21), Ordering::Relaxed))
    }
}

impl std::ops::Add<u64> for Address {
    type Output = Address;

    #[inline]
    fn add(self, bytes: u64) -> Address {
        Address(self.0 + bytes)
    }
}

/// A back end's name for a stream. It is valid on every thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamHandle(pub u64);

/// A stream as the vendor's API names it, such as a `cudaStream_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct NativeStream(pub usize);

/// A back end's name for one fixed point in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventHandle(pub u64);

/// A back end's name for physical memory that has no address of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PageHandle(pub u64);

/// Which stream's work a device prefers when several are ready. A hint: it orders nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    /// The lowest that the device has.
    Low,
    /// The driver's default.
    #[default]
    Normal,
    /// The highest that the device has.
    High,
}

/// An element of one, two or four bytes, which is what devices fill with natively.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    word: u32,
    width: u8,
}

impl Pattern {
    /// A byte of zero.
    pub const ZERO: Self = Self { word: 0, width: 1 };

    /// `None` unless `element` has one, two or four bytes.
    pub fn new(element: &[u8]) -> Option<Self> {
        matches!(element.len(), 1 | 2 | 4).then(|| Self {
            word: u32::from_ne_bytes(std::array::from_fn(|byte| element[byte % element.len()])),
            width: element.len() as u8,
        })
    }

    /// The element repeated to four bytes.
    pub fn word(self) -> u32 {
        self.word
    }

    /// The element's size in bytes.
    pub fn width(self) -> u64 {
        self.width.into()
    }

    /// Writes the element all over `bytes`.
    pub fn fill(self, bytes: &mut [u8]) {
        let word = self.word.to_ne_bytes();
        let (words, rest) = bytes.as_chunks_mut();
        words.fill(word);
        rest.copy_from_slice(&word[..rest.len()]);
    }

    /// How many elements of `bytes` are not this one.
    pub fn count_differences(self, bytes: &[u8]) -> u64 {
        fn count<const WIDTH: usize>(bytes: &[u8], word: [u8; 4]) -> u64 {
            let wanted: [u8; WIDTH] = std::array::from_fn(|byte| word[byte]);
            bytes.as_chunks().0.iter().filter(|&&element| element != wanted).count() as u64
        }
        match self.width {
            1 => count::<1>(bytes, self.word.to_ne_bytes()),
            2 => count::<2>(bytes, self.word.to_ne_bytes()),
            _ => count::<4>(bytes, self.word.to_ne_bytes()),
        }
    }
}
