//! Size classes: exact below 64 units, then 32 for each doubling.

/// More than the class of `u64::MAX`, and a power of two so that masking replaces bounds checks.
pub(crate) const CLASSES: usize = 2048;

/// The bits of a size, after its highest, that pick its class.
pub(crate) const CLASS_BITS: u32 = 5;

/// The largest class whose size is at most `units`.
#[inline]
pub(crate) fn class_of(units: u64) -> usize {
    let dropped = (units | 1 << CLASS_BITS).ilog2() - CLASS_BITS;
    (((dropped as usize) << CLASS_BITS) + (units >> dropped) as usize) % CLASSES
}

/// Which classes have a free block, searchable in constant time.
#[derive(Default)]
pub(crate) struct ClassSet {
    /// Bit `w` is set exactly when `words[w]` is not zero.
    summary: u64,
    words: [u64; CLASSES / 64],
}

impl ClassSet {
    #[inline]
    pub(crate) fn insert(&mut self, class: usize) {
        self.words[class / 64] |= 1 << (class % 64);
        self.summary |= 1 << (class / 64);
    }

    #[inline]
    pub(crate) fn remove(&mut self, class: usize) {
        let word = &mut self.words[class / 64];
        *word &= !(1 << (class % 64));
        self.summary &= !(u64::from(*word == 0) << (class / 64));
    }

    #[inline]
    pub(crate) fn first_above(&self, class: usize) -> Option<usize> {
        let word = class / 64;
        let near = self.words[word] & (!1 << (class % 64));
        if near != 0 {
            return Some(word * 64 + near.trailing_zeros() as usize);
        }
        let word = (self.summary & (!1 << word)).trailing_zeros() as usize;
        Some(word * 64 + self.words.get(word)?.trailing_zeros() as usize)
    }

    pub(crate) fn descending(&self) -> impl Iterator<Item = usize> {
        set_bits_descending(self.summary)
            .flat_map(|word| set_bits_descending(self.words[word]).map(move |bit| word * 64 + bit))
    }
}

pub(crate) fn set_bits_descending(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let top = bits.checked_ilog2()?;
        bits ^= 1 << top;
        Some(top as usize)
    })
}
