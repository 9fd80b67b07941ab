use std::fmt;
use std::sync::Arc;

use forebay_hal::Backend;

use super::belongings::Belongings;
use super::held::Held;
use crate::context::Context;
use crate::foreign::UseList;
use crate::memory::{Keeper, Use};
use crate::monitor::Label;
use crate::order::Stamps;
use crate::{Activity, Address, Error, Result, Stream, Uses};

const OPERATION: &str = "replay the graph";

/// Work from [`Stream::capture`], which any stream of its device can [replay](Stream::replay).
///
/// It keeps all memory that it uses alive and in place, even if those buffers are dropped. Dropping it waits
/// for its last replay.
pub struct Graph {
    name: String,
    /// By address.
    held: Vec<Held>,
    belongings: Belongings,
    replays: u64,
}

impl Graph {
    pub(super) fn new(name: &str, held: Vec<Held>, belongings: Belongings) -> Self {
        let mut graph = Self { name: name.to_owned(), held, belongings, replays: 0 };
        graph.adopt_orphans();
        graph
    }

    /// Whether the driver launches it as one. If not, each replay queues its calls one by one.
    pub fn is_native(&self) -> bool {
        self.belongings.program.native.is_some()
    }

    /// The blocks that a replay must be lent: each one's address, its keeper, and whether the graph writes it.
    pub(crate) fn held_blocks(&self) -> impl Iterator<Item = (Address, &Arc<Keeper>, bool)> {
        self.held.iter().map(|held| (held.block, &held.keeper, held.writes))
    }

    fn adopt_orphans(&mut self) {
        self.held
            .retain(|held| held.take_if_only_owner().map(|block| self.belongings.adopt(block)).is_none());
    }

    /// Marks the blocks that `uses` cover, and returns whether those are all.
    #[inline]
    fn borrow(&mut self, uses: &[Use<'_>]) -> Result<bool> {
        self.replays += 1;
        let mut lent = 0;
        for used in uses.iter().filter(|used| used.span.bytes > 0) {
            let address = used.span.block.address;
            let index = self.held.binary_search_by_key(&address, |held| held.block);
            let held = &mut self.held[index.map_err(|_| not_used(&self.name, address))?];
            if held.is_covered_by(used) {
                lent += usize::from(std::mem::replace(&mut held.lent_in, self.replays) != self.replays);
            }
        }
        Ok(lent == self.held.len())
    }
}

/// The caller most likely replaced a buffer, and expects the graph to use the new one.
#[cold]
fn not_used(graph: &str, buffer: Address) -> Error {
    let advice = "copy into the buffer that was captured, or capture again";
    Error::invalid(OPERATION, format!("{graph:?} does not use the buffer at {:#x}; {advice}", buffer.0))
}

impl Stream {
    /// Queues the work of `graph`, in order with its earlier replays and with other uses of its buffers.
    ///
    /// `uses` lends it each of its buffers that has not been dropped: `&mut` for those that it writes or
    /// allocated, and `&` for the rest, and no other. That is how the compiler keeps a replay from racing with anything.
    #[inline]
    pub fn replay<'a>(&self, graph: &mut Graph, uses: impl Uses<'a>) -> Result<()> {
        let mut list = UseList::new();
        uses.declare(&mut list);
        self.replay_with(graph, &list)
    }

    #[inline(always)]
    pub(crate) fn replay_with(&self, graph: &mut Graph, uses: &[Use<'_>]) -> Result<()> {
        if self.lane.is_some() {
            return self.permit_now(OPERATION);
        }
        self.driver().require_same(OPERATION, &graph.belongings.context.driver)?;
        if let Some(failure) = &graph.belongings.failure {
            *failure.lock() = Arc::clone(&self.failure);
        }
        if graph.borrow(uses)? {
            self.launch_graph(&graph.name, &mut graph.belongings, uses)
        } else {
            self.replay_with_orphans(graph, uses)
        }
    }

    /// Other graphs may share a dropped buffer. Its lock, taken in the order of addresses, stands in for a borrow.
    #[cold]
    fn replay_with_orphans(&self, graph: &mut Graph, uses: &[Use<'_>]) -> Result<()> {
        self.driver().permit(OPERATION)?;
        graph.adopt_orphans();
        let unlent = graph.held.iter().filter(|held| held.lent_in != graph.replays);
        let orphans: Vec<_> = unlent.map(|held| (held, held.keeper.orphan.lock())).collect();
        let mut uses = uses.to_vec();
        for (held, orphan) in &orphans {
            let Some(block) = orphan.as_ref() else {
                let Held { block, addresses, writes, first_use, .. } = held;
                let (borrow, start, end) =
                    (if *writes { "&mut" } else { "&" }, addresses.start - block.0, addresses.end - block.0);
                let problem = format!(
                    "{:?} must be lent bytes {start}..{end} of the buffer at {:#x} as `{borrow}`; it first used that to {first_use}",
                    graph.name, block.0
                );
                return Err(Error::invalid(OPERATION, problem));
            };
            uses.push(if held.writes { block.whole().write() } else { block.whole().read() });
        }
        self.launch_graph(&graph.name, &mut graph.belongings, &uses)
    }

    #[inline(always)]
    fn launch_graph(&self, name: &str, belongings: &mut Belongings, uses: &[Use<'_>]) -> Result<()> {
        let label = || Label::over(Activity::Graph, OPERATION, name, uses);
        let Belongings { context, program, after, .. } = belongings;
        // SAFETY: by then the stream follows all earlier work on the graph's memory, which is borrowed or its own.
        let launch = |backend: &dyn Backend| unsafe { program.launch(backend, self.handle) };
        if let Some(last) = after.only_on(self.timeline.slot).filter(|_| self.is_plain(uses)) {
            let launched = self.call_plainly(label, uses, launch);
            *last = self.timeline.queued();
            return launched;
        }
        self.launch_graph_in_order(label(), context, after, uses, &launch)
    }

    fn launch_graph_in_order(
        &self,
        label: Label<'_>,
        context: &Context,
        after: &mut Stamps,
        uses: &[Use<'_>],
        launch: &dyn Fn(&dyn Backend) -> forebay_hal::Result<()>,
    ) -> Result<()> {
        self.driver().permit(label)?;
        context.order_after(&self.timeline, after)?;
        let launched = self.order(label, uses).and_then(|_ordered| self.driver().call(label, launch));
        *after = Stamps::default();
        after.add(self.timeline.stamp(self.timeline.tick()));
        launched.and_then(|()| self.finish_if_debugging(label))
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (steps, device) = (self.belongings.program.steps.len(), &self.belongings.context.driver.name);
        write!(f, "Graph({:?}, {steps} steps on {device})", self.name)
    }
}
