use crate::Address;

/// How a copy writes its destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    /// Through the cache, for bytes that the CPU will soon read.
    Cached,
    /// Straight to memory, which saves reading each line first. Only x86-64 tells these apart.
    Streaming,
    /// As `Streaming`, and then pushes the source out of the core's cache. A device writes lines that
    /// cores still hold at half its speed.
    Draining,
    /// Through the core's cache into the one that all cores share. A device reads there at the speed of its link,
    /// and leaves the memory's bandwidth to the copy in the other direction.
    Shared,
}

const LINE: u64 = 64;
/// The private cache of a large server core.
const CORE_CACHE: u64 = 2 << 20;

/// A device reads less than this soonest from wherever it was written.
const LEAST_UNCACHED_STAGE: u64 = 128 << 10;
const MANY_THREADS: usize = 8;

/// Whether the CPU has `cldemote`. Without it, a device reads [`Stores::Shared`] lines at half its speed.
fn can_demote() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        // A hypervisor traps each `cpuid`.
        static CAN: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            is_x86_feature_detected!("avx512f") && std::arch::x86_64::__cpuid_count(7, 0).ecx >> 25 & 1 == 1
        });
        *CAN
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

impl Stores {
    /// The better kind for a result of `bytes` that the CPU may use next.
    pub fn for_result(bytes: u64) -> Self {
        if bytes >= 4 << 20 { Self::Streaming } else { Self::Cached }
    }

    /// The better kind for filling a stage of `bytes` that a device is about to read.
    pub fn for_stage(bytes: u64) -> Self {
        match bytes {
            ..LEAST_UNCACHED_STAGE => Self::Cached,
            // Like draining, it slows each thread.
            CORE_CACHE.. if super::threads() >= MANY_THREADS && can_demote() => Self::Shared,
            _ => Self::Streaming,
        }
    }

    /// The better kind for unpacking a download whose stages, `in_rotation` bytes in all, are written again.
    pub fn for_unpacking(bytes: u64, in_rotation: u64) -> Self {
        // Draining slows each thread, so it pays only with many, whose caches would keep the stages.
        let threads = super::threads();
        let drains =
            threads >= MANY_THREADS && threads as u64 * CORE_CACHE >= in_rotation && bytes >= 512 << 10;
        if drains { Self::Draining } else { Self::for_result(bytes) }
    }

    /// Runs `writes`, and then makes its streaming stores visible as ordinary ones are.
    pub(super) fn fenced(self, writes: impl FnOnce()) {
        writes();
        #[cfg(target_arch = "x86_64")]
        if self != Self::Cached {
            // SAFETY: every x86-64 has SSE.
            unsafe { std::arch::x86_64::_mm_sfence() };
        }
    }

    /// # Safety
    /// As `copy_nonoverlapping`, and it runs inside [`fenced`](Self::fenced).
    #[inline]
    pub(super) unsafe fn copy(self, to: Address, from: Address, bytes: u64) {
        // SAFETY: the caller's promise.
        let plain = |start: u64, end: u64| unsafe {
            ((to + start).0 as *mut u8)
                .copy_from_nonoverlapping((from + start).0 as *const u8, (end - start) as usize);
        };
        if self == Self::Cached || bytes < 4 * LINE || !cfg!(target_arch = "x86_64") {
            return plain(0, bytes);
        }
        let head = to.0.wrapping_neg() % LINE;
        let lines = (bytes - head) / LINE;
        plain(0, head);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the lines are within the ranges, and aligned in the destination.
        unsafe {
            match (self, is_x86_feature_detected!("avx512f")) {
                (Self::Draining, true) => x86::stream_wide::<true>(to + head, from + head, lines),
                (Self::Shared, true) => x86::store_shared(to + head, from + head, lines),
                (_, true) => x86::stream_wide::<false>(to + head, from + head, lines),
                (_, false) => x86::stream(to + head, from + head, lines),
            }
        }
        plain(head + lines * LINE, bytes);
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{
        __m128i, __m512i, _MM_HINT_T1, _mm_prefetch, _mm_stream_si128, _mm512_store_si512,
        _mm512_stream_si512,
    };

    use super::{Address, LINE};

    /// The hardware's prefetcher stops at the end of each page, so ask for the next one in time.
    const AHEAD: u64 = 4096;
    /// Far enough back that the load of that line has finished.
    const BEHIND: u64 = 1024;

    /// # Safety
    /// Both ranges are valid, and `to` is aligned to a line.
    pub(super) unsafe fn stream(to: Address, from: Address, lines: u64) {
        for offset in (0..lines).map(|line| line * LINE) {
            // SAFETY: the caller's promise. A prefetch may name any address.
            unsafe {
                _mm_prefetch::<_MM_HINT_T1>((from + (offset + AHEAD).min(lines * LINE)).0 as *const i8);
                let line = ((from + offset).0 as *const [__m128i; 4]).read_unaligned();
                (0..4).for_each(|part| {
                    _mm_stream_si128(((to + offset).0 as *mut __m128i).add(part), line[part])
                });
            }
        }
    }

    /// Moves a line out of the core's own cache. It is a hint, which CPUs that lack it take for a no-op.
    #[inline(always)]
    fn demote(line: Address) {
        // SAFETY: it may name any address, and changes no value.
        unsafe { std::arch::asm!("cldemote [{}]", in(reg) line.0, options(nostack, preserves_flags)) };
    }

    /// # Safety
    /// As [`stream`], on a CPU with AVX-512.
    #[target_feature(enable = "avx512f")]
    pub(super) unsafe fn store_shared(to: Address, from: Address, lines: u64) {
        let bytes = lines * LINE;
        for offset in (0..lines).map(|line| line * LINE) {
            // SAFETY: the caller's promise. A prefetch may name any address.
            unsafe {
                _mm_prefetch::<_MM_HINT_T1>((from + (offset + AHEAD).min(bytes)).0 as *const i8);
                let line = ((from + offset).0 as *const __m512i).read_unaligned();
                _mm512_store_si512((to + offset).0 as *mut __m512i, line);
            }
            if offset >= AHEAD {
                demote(to + (offset - AHEAD));
            }
        }
        (bytes.saturating_sub(AHEAD)..bytes).step_by(LINE as usize).for_each(|offset| demote(to + offset));
    }

    /// # Safety
    /// As [`stream`], on a CPU with AVX-512.
    #[target_feature(enable = "avx512f")]
    pub(super) unsafe fn stream_wide<const DRAINS: bool>(to: Address, from: Address, lines: u64) {
        for offset in (0..lines).map(|line| line * LINE) {
            // SAFETY: the caller's promise. A prefetch may name any address.
            unsafe {
                _mm_prefetch::<_MM_HINT_T1>((from + (offset + AHEAD).min(lines * LINE)).0 as *const i8);
                _mm512_stream_si512(
                    (to + offset).0 as *mut __m512i,
                    ((from + offset).0 as *const __m512i).read_unaligned(),
                );
                if DRAINS && offset >= BEHIND {
                    demote(from + (offset - BEHIND));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_copies_exactly_its_bytes() {
        let source = Vec::from_iter((0..20_000u32).map(|index| (index % 251) as u8));
        for stores in [Stores::Cached, Stores::Streaming, Stores::Draining, Stores::Shared] {
            for (start, len) in [(0, 0), (1, 255), (63, 256), (5, 4200), (64, 19_001)] {
                let mut written = vec![255; 20_000];
                let (to, from) = (Address(written.as_mut_ptr() as u64), Address(source.as_ptr() as u64));
                // SAFETY: both ranges lie in their vectors.
                stores.fenced(|| unsafe { stores.copy(to + start as u64, from, len as u64) });
                assert_eq!(
                    written,
                    [&vec![255; start], &source[..len], &vec![255; 20_000 - start - len]].concat()
                );
            }
        }
    }
}
