use smallvec::SmallVec;

use crate::slots::Slot;

/// The point at which a timeline's first `count` operations have completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) slot: Slot,
    pub(crate) count: u64,
}

/// The latest stamp on each of some timelines.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stamps(SmallVec<Stamp, 2>);

impl Stamps {
    #[inline]
    pub(crate) fn add(&mut self, stamp: Stamp) {
        match self.0.iter_mut().find(|known| known.slot == stamp.slot) {
            Some(known) => known.count = known.count.max(stamp.count),
            None if stamp.count > 0 => self.0.push(stamp),
            None => {}
        }
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(Stamp) -> bool) {
        self.0.retain(|stamp| keep(*stamp));
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = Stamp> + Clone {
        self.0.iter().copied()
    }

    /// The count of its one stamp, if it has one and that is on `slot`.
    #[inline]
    pub(crate) fn only_on(&mut self, slot: Slot) -> Option<&mut u64> {
        match &mut *self.0 {
            [only] if only.slot == slot => Some(&mut only.count),
            _ => None,
        }
    }

    pub(crate) fn covers(&self, stamp: Stamp) -> bool {
        self.iter().any(|known| known.slot == stamp.slot && known.count >= stamp.count)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Extend<Stamp> for Stamps {
    fn extend<I: IntoIterator<Item = Stamp>>(&mut self, stamps: I) {
        stamps.into_iter().for_each(|stamp| self.add(stamp));
    }
}

impl FromIterator<Stamp> for Stamps {
    fn from_iter<I: IntoIterator<Item = Stamp>>(stamps: I) -> Self {
        let mut all = Self::default();
        all.extend(stamps);
        all
    }
}
