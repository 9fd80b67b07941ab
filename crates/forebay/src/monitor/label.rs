use std::fmt;

use crate::memory::Use;

/// What kind of work a timer measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Activity {
    /// All that a [`step`](crate::Stream::step) queued on its stream.
    Step,
    /// A launch, or a host kernel.
    Kernel,
    /// A replay.
    Graph,
    /// A copy or a batch, named by its direction.
    Transfer,
    /// A fill, a callback, foreign work and the like.
    Other,
}

/// What errors, timers and the watchdog call an operation. It displays as the words after "cannot".
#[derive(Clone, Copy)]
pub(crate) struct Label<'a> {
    pub(super) activity: Activity,
    pub(crate) operation: &'static str,
    pub(crate) name: &'a str,
    pub(crate) bytes: u64,
}

impl<'a> Label<'a> {
    #[inline]
    pub(crate) fn of(activity: Activity, operation: &'static str, name: &'a str, bytes: u64) -> Self {
        Self { activity, operation, name, bytes }
    }

    /// For work that counts as moving all the bytes that it is given.
    pub(crate) fn over(activity: Activity, operation: &'static str, name: &'a str, uses: &[Use<'_>]) -> Self {
        Self::of(activity, operation, name, uses.iter().map(|used| used.span.bytes).sum())
    }

    #[inline]
    pub(crate) fn transfer(direction: &'static str, bytes: u64) -> Self {
        Self::of(Activity::Transfer, direction, direction, bytes)
    }

    #[inline]
    pub(crate) fn other(operation: &'static str, bytes: u64) -> Self {
        Self::of(Activity::Other, operation, operation, bytes)
    }

    pub(crate) fn named(self, name: &'a str) -> Self {
        Self { name, ..self }
    }
}

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.activity {
            Activity::Step | Activity::Kernel | Activity::Graph => {
                write!(f, "{} {:?}", self.operation, self.name)
            }
            _ => write!(f, "{} {} bytes", self.operation, self.bytes),
        }
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Step => "step",
            Self::Kernel => "kernel",
            Self::Graph => "graph",
            Self::Transfer => "transfer",
            Self::Other => "work",
        })
    }
}
