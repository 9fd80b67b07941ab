//! Where in the program a block was allocated or freed.

use std::backtrace::Backtrace;
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static DEMANDS: AtomicUsize = AtomicUsize::new(0);

thread_local!(static DECLARED: RefCell<Option<Origin>> = const { RefCell::new(None) });

/// The calls that led to an allocation or a free. It displays the program's own, innermost first.
#[derive(Clone, Debug)]
pub struct Origin(Arc<Calls>);

#[derive(Debug)]
enum Calls {
    Native(Backtrace),
    Described(Vec<String>),
}

impl Origin {
    /// Whether any pool keeps origins now. If none does, a binding need not describe its calls.
    #[inline]
    pub fn is_wanted() -> bool {
        DEMANDS.load(Relaxed) > 0
    }

    /// An interpreter's calls, which the native stack does not show. Each is a line, innermost first.
    pub fn described(calls: Vec<String>) -> Self {
        Self(Arc::new(Calls::Described(calls)))
    }

    /// Runs `work`, with this as the origin of all that it allocates and frees on this thread.
    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Origin>);
        impl Drop for Restore {
            fn drop(&mut self) {
                declare(self.0.take());
            }
        }
        let _outer = Restore(declare(Some(self)));
        work()
    }

    pub(super) fn here() -> Self {
        let declared = DECLARED.try_with(|declared| declared.borrow().clone()).ok().flatten();
        declared.unwrap_or_else(|| Self(Arc::new(Calls::Native(Backtrace::force_capture()))))
    }
}

/// Returns the one that it replaces. A thread that is ending has none.
fn declare(origin: Option<Origin>) -> Option<Origin> {
    DECLARED.try_with(|declared| declared.replace(origin)).ok().flatten()
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls = match &*self.0 {
            Calls::Native(backtrace) => &own_calls(&backtrace.to_string()),
            Calls::Described(calls) => calls,
        };
        calls.iter().try_for_each(|call| write!(f, "\n    {call}"))
    }
}

fn own_calls(backtrace: &str) -> Vec<String> {
    const MOST_CALLS: usize = 8;
    const MODULES: [&str; 6] = ["forebay::", "forebay_c::", "std::", "core::", "alloc::", "unknown>"];
    let mut calls = Vec::<String>::new();
    // A call is a numbered line, and perhaps another with its place in the source.
    for line in backtrace.lines().map(str::trim_start) {
        match (line.starts_with("at "), calls.last_mut()) {
            (true, Some(call)) => *call += &format!(" {line}"),
            _ => calls.push(line.split_once(": ").map_or(line, |(_, function)| function).to_owned()),
        }
    }
    // With little debugging information a function has no module, and with none it has no place.
    let sources = [
        file!().trim_end_matches("inspect/origin.rs"),
        "forebay-c/src/",
        " at /rustc/",
        "/rustlib/src/rust/",
    ];
    let is_own = |call: &String| {
        !MODULES.iter().any(|module| call.trim_start_matches('<').starts_with(module))
            && !sources.iter().any(|folder| call.contains(folder))
    };
    calls.into_iter().filter(is_own).take(MOST_CALLS).collect()
}

/// While one lives, origins [are wanted](Origin::is_wanted).
pub(super) struct Demand(());

impl Demand {
    pub(super) fn new() -> Self {
        DEMANDS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Demand {
    fn drop(&mut self) {
        DEMANDS.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::own_calls;

    #[test]
    fn the_standard_librarys_calls_are_left_out_whether_or_not_its_source_is_installed() {
        for library in ["/rustc/20ddd017/library", "/opt/rust/lib/rustlib/src/rust/library"] {
            let backtrace = format!("0: then\n at {library}/core/src/bool.rs:66\n1: step\n at ./main.rs:3");
            assert_eq!(own_calls(&backtrace), ["step at ./main.rs:3"]);
        }
    }
}
