//! What only a graph uses, and which therefore needs no stamps of its own.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use parking_lot::Mutex;

use super::program::Program;
use crate::context::Context;
use crate::driver::log_failure;
use crate::kernel::Failure;
use crate::memory::Block;
use crate::order::Stamps;

/// Dropping it waits for `after`.
pub(super) struct Belongings {
    pub(super) context: Arc<Context>,
    pub(super) program: Program,
    /// Covers all work on the program and the memory. The next replay follows it.
    pub(super) after: Stamps,
    /// Present if it has host kernels.
    pub(super) failure: Option<Arc<Mutex<Arc<Failure>>>>,
    owned: Vec<Box<dyn Send + Sync>>,
}

impl Belongings {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            program: Program::default(),
            after: Stamps::default(),
            failure: None,
            owned: Vec::new(),
        }
    }

    pub(super) fn keep(&mut self, owned: impl Send + Sync + 'static) {
        self.owned.push(Box::new(owned));
    }

    pub(super) fn adopt(&mut self, mut block: Block) {
        block.move_stamps_to(&mut self.after);
        self.keep(block);
    }
}

impl Drop for Belongings {
    fn drop(&mut self) {
        let (context, after) = (Arc::clone(&self.context), std::mem::take(&mut self.after));
        let all = ManuallyDrop::new((std::mem::take(&mut self.program), std::mem::take(&mut self.owned)));
        self.context.driver.dispose(move || {
            // Memory whose work cannot be waited for is never given back.
            log_failure(context.synchronize_surely(&after).and_then(|()| {
                let (program, _owned) = ManuallyDrop::into_inner(all);
                // SAFETY: the replays have completed.
                context.driver.call("destroy a graph", |backend| unsafe { program.destroy(backend) })
            }));
        });
    }
}
