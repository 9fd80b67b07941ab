//! Listing a stream's work instead of queuing it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::Graph;
use super::belongings::Belongings;
use super::held::Held;
use super::program::Step;
use super::temporaries::Temporaries;
use crate::kernel::Failure;
use crate::memory::{Block, Use};
use crate::monitor::Label;
use crate::order::{Access, Stamp, Stamps, Usage};
use crate::queue::{Call, with_homes};
use crate::slots::Slot;
use crate::{Address, Buffer, Error, Pod, Pool, Result, Stream};

/// With this many lanes, a fork goes on from a dropped one. More would seldom run at once.
const WIDEST: usize = 32;

/// A stream's part in a capture. Stamps here are a lane's index and one more than a step's.
pub(crate) struct Lane {
    /// `None` once the capture is over.
    capture: Arc<Mutex<Option<Capture>>>,
    index: Slot,
}

struct Capture {
    lanes: Vec<LaneState>,
    /// Those whose streams have been dropped, oldest first.
    spare_lanes: VecDeque<Slot>,
    streams: usize,
    /// The uses so far of each block, or of each chunk of temporaries. Their bytes are addresses.
    shadows: HashMap<Address, Usage>,
    held: BTreeMap<Address, Held>,
    temporaries: Temporaries,
    belongings: Belongings,
    may_be_native: bool,
}

#[derive(Default)]
struct LaneState {
    stream: Option<usize>,
    last: u64,
    /// What its next step must follow, and what its earlier ones did.
    pending: Stamps,
    followed: Stamps,
}

fn shadow_access(used: &Use<'_>) -> Access {
    Access { bytes: used.addresses(), is_whole: false, ..used.access() }
}

impl Capture {
    fn shadow(&mut self, used: &Use<'_>) -> &Usage {
        let block = used.span.block.address;
        let root = self.temporaries.chunk_holding(block).map_or(block, |chunk| chunk.address);
        self.shadows.entry(root).or_insert_with(|| Usage::after(0))
    }

    fn push(&mut self, index: Slot, call: Box<dyn Call>) {
        let (lane, steps) = (&mut self.lanes[index as usize], &mut self.belongings.program.steps);
        let mut pending = std::mem::take(&mut lane.pending);
        pending.retain(|stamp| stamp.slot != index && !lane.followed.covers(stamp));
        lane.followed.extend(pending.iter());
        let after = pending.iter().map(|stamp| stamp.count as usize - 1);
        let after = after.inspect(|&earlier| steps[earlier].is_awaited = true).collect();
        let stream = *lane.stream.get_or_insert_with(|| {
            self.streams += 1;
            self.streams - 1
        });
        steps.push(Step { stream, after, is_awaited: false, call });
        lane.last = steps.len() as u64;
    }

    fn reclaim_temporaries(&mut self) {
        self.temporaries.reclaim(|address| {
            let Some(mut block) = self.held.get(&address).and_then(Held::take_if_only_owner) else {
                return false;
            };
            block.move_stamps_to(&mut self.belongings.after);
            self.held.remove(&address).is_some()
        });
    }
}

impl Lane {
    fn lock(&self) -> Result<MappedMutexGuard<'_, Capture>> {
        MutexGuard::try_map(self.capture.lock(), Option::as_mut)
            .map_err(|_| Error::invalid("use a stream", "it belongs to a capture that is over"))
    }

    pub(crate) fn fork(&self) -> Result<Lane> {
        let mut capture = self.lock()?;
        let is_wide = capture.lanes.len() >= WIDEST;
        let index = capture.spare_lanes.pop_front_if(|_| is_wide).unwrap_or_else(|| {
            capture.lanes.push(LaneState::default());
            capture.lanes.len() as Slot - 1
        });
        Ok(Lane { capture: Arc::clone(&self.capture), index })
    }

    pub(crate) fn follow(lane: Option<&Lane>, other: Option<&Lane>) -> Result<()> {
        let (lane, other) = lane
            .zip(other)
            .filter(|(lane, other)| Arc::ptr_eq(&lane.capture, &other.capture))
            .ok_or(Error::NotCapturable {
                operation: "order two streams",
                reason: "one is not part of it; make that one with `fork`",
            })?;
        let lanes = &mut lane.lock()?.lanes;
        let (mut ahead, last) =
            (lanes[other.index as usize].pending.clone(), lanes[other.index as usize].last);
        ahead.add(Stamp { slot: other.index, count: last });
        lanes[lane.index as usize].pending.extend(ahead.iter());
        Ok(())
    }

    /// Holds the blocks of `uses`, and makes the next step follow the steps that they conflict with.
    pub(crate) fn order(&self, label: Label<'_>, uses: &[Use<'_>]) -> Result<()> {
        if with_homes(uses).any(|(used, _)| used.span.block.is_in_scope()) {
            let reason =
                "a graph would outlive an arena's scope; use a permanent buffer, or allocate in the capture";
            return Err(Error::NotCapturable { operation: label.operation, reason });
        }
        let (mut capture, mut stamps) = (self.lock()?, Stamps::default());
        let is_unwritten =
            |used: &Use<'_>| capture.held.get(&used.span.block.address).is_some_and(|held| held.is_unwritten);
        if with_homes(uses).any(|(used, _)| !used.writes && is_unwritten(used)) {
            let reason =
                "it reads a buffer that the graph allocates and has not written; allocate inputs outside";
            return Err(Error::NotCapturable { operation: label.operation, reason });
        }
        for (used, _) in with_homes(uses) {
            let held = capture.held.entry(used.span.block.address);
            held.and_modify(|held| held.add(used)).or_insert_with(|| Held::new(used, label.to_string()));
            capture.shadow(used).dependencies(Slot::MAX, self.index, &shadow_access(used), &mut stamps);
        }
        capture.lanes[self.index as usize].pending.extend(stamps.iter());
        Ok(())
    }

    pub(crate) fn push(&self, call: Box<dyn Call>) -> Result<()> {
        self.lock().map(|mut capture| capture.push(self.index, call))
    }

    /// Notes that the steps so far include `uses`.
    pub(crate) fn stamp(&self, uses: &[Use<'_>]) {
        let Ok(mut capture) = self.lock() else { return };
        // The stamp must cover the waits, also if the operation failed before its first call.
        if !capture.lanes[self.index as usize].pending.is_empty() {
            capture.push(self.index, Box::new(|_, _| Ok(())));
        }
        let stamp = Stamp { slot: self.index, count: capture.lanes[self.index as usize].last };
        for (used, _) in with_homes(uses) {
            capture.shadow(used).record(Slot::MAX, &shadow_access(used), stamp, false);
        }
    }

    /// Keeps `owned` for as long as the graph.
    pub(crate) fn keep(&self, owned: impl Send + Sync + 'static) -> Result<()> {
        self.lock().map(|mut capture| capture.belongings.keep(owned))
    }

    /// Pinned memory that the host may fill now, and that stays as it is for as long as the graph. The caller
    /// shares it, because the capture may end meanwhile.
    pub(crate) fn stage(&self, stream: &Stream, bytes: u64) -> Result<Arc<Block>> {
        let stage =
            Buffer::<u8>::allocate(stream.device().pinned_pool().shard(&stream.timeline), bytes as usize)?;
        stage.view().span.write().wait_on_host()?;
        let stage = Arc::new(stage.into_block());
        self.keep(Arc::clone(&stage)).map(|()| stage)
    }

    /// Where the graph's host kernels look for the [`Failure`] of the stream that is replaying them.
    pub(crate) fn failure_of_replay(&self, stream: &Stream) -> Result<Arc<Mutex<Arc<Failure>>>> {
        let first = || Arc::new(Mutex::new(Arc::clone(&stream.failure)));
        self.lock().map(|mut capture| Arc::clone(capture.belongings.failure.get_or_insert_with(first)))
    }

    /// Without the box, every ordinary allocation's buffer would pass through memory too, at twice the time.
    #[cold]
    pub(crate) fn alloc<T: Pod>(&self, stream: &Stream, pool: &Pool, len: usize) -> Result<Box<Buffer<T>>> {
        let (bytes, shard) = (Buffer::<T>::checked_bytes(len)?, pool.shard(&stream.timeline));
        stream.driver().permit("allocate")?;
        shard.require_alignment(align_of::<T>() as u64)?;
        let len = bytes.next_multiple_of(shard.alignment);
        let mut capture = self.lock()?;
        let (address, chunk) = loop {
            let placed = capture.temporaries.take(pool, len).or_else(|| {
                capture.reclaim_temporaries();
                capture.temporaries.take(pool, len)
            });
            let Some(placed) = placed else {
                let ample = capture.temporaries.next_chunk_bytes(len, shard.alignment);
                // The pool may call the user's hook.
                drop(capture);
                let allocate = |bytes: u64| Buffer::<u8>::allocate(shard, bytes as usize);
                let mut chunk = allocate(ample)
                    .or_else(|error| if ample > len { allocate(len) } else { Err(error) })?
                    .into_block();
                capture = self.lock()?;
                chunk.move_stamps_to(&mut capture.belongings.after);
                let chunk = Arc::new(chunk);
                capture.belongings.keep(Arc::clone(&chunk));
                capture.temporaries.add_chunk(pool, shard.alignment, chunk);
                continue;
            };
            break placed;
        };
        // Streams outside the capture may use the buffer too.
        stream.device().context.order_after(&stream.timeline, &capture.belongings.after)?;
        let buffer: Buffer<T> = stream.lend(address, bytes, shard.kind, shard.is_shared, chunk)?;
        // Other temporaries may have had this memory, so each replay may write all of it.
        let held = Held::new(&buffer.view().span.write(), format!("allocate {bytes} bytes"));
        capture.held.insert(address, Held { is_unwritten: true, ..held });
        Ok(Box::new(buffer))
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        // In a forked child or a callback, the lock's holder may never let go.
        if let Some(capture) = self.capture.try_lock().as_mut().and_then(|capture| capture.as_mut()) {
            capture.spare_lanes.push_back(self.index);
        }
    }
}

impl Stream {
    /// Runs `work` on a stream that queues nothing, and returns a graph of what it was given, with the result.
    ///
    /// Copies, batches, fills, launches, host kernels, allocations and [forks](Self::fork) can be captured.
    /// Host slices and kernels' values are read now. Whatever waits or needs the host is refused, and the capture
    /// can go on after an error. `name` is for timers and errors.
    ///
    /// ```
    /// let stream = forebay::Device::best()?.stream()?;
    /// let (mut x, mut y) = (stream.alloc::<u32>(4)?, stream.alloc::<u32>(4)?);
    /// let (mut graph, ()) = stream.capture("two copies", |stream| {
    ///     let mut between = stream.alloc(4)?;
    ///     stream.copy(&mut between, &x)?;
    ///     stream.copy(&mut y, &between)
    /// })?;
    /// for round in 0..3 {
    ///     stream.fill(&mut x, round)?;
    ///     stream.replay(&mut graph, (&x, &mut y))?;
    ///     assert_eq!(stream.download(&y)?, [round; 4]);
    /// }
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn capture<R, E: From<Error>>(
        &self,
        name: &str,
        work: impl FnOnce(&Stream) -> Result<R, E>,
    ) -> Result<(Graph, R), E> {
        /// Ends the capture on every path, though a fork may live on.
        struct Ending(Arc<Mutex<Option<Capture>>>);
        impl Drop for Ending {
            fn drop(&mut self) {
                let capture = self.0.lock().take();
                drop(capture);
            }
        }

        const OPERATION: &str = "capture a graph";
        self.permit_now(OPERATION)?;
        let ending = Ending(Arc::new(Mutex::new(Some(Capture {
            lanes: vec![LaneState { stream: Some(0), ..LaneState::default() }],
            spare_lanes: VecDeque::new(),
            streams: 1,
            shadows: HashMap::new(),
            held: BTreeMap::new(),
            temporaries: Temporaries::default(),
            belongings: Belongings::new(Arc::clone(&self.device().context)),
            may_be_native: true,
        }))));
        let mut recorder = self.sibling()?;
        recorder.lane = Some(Lane { capture: Arc::clone(&ending.0), index: 0 });
        let result = work(&recorder)?;
        let Capture { held, mut belongings, may_be_native, .. } =
            ending.0.lock().take().expect("only this call ends it");
        let (held, spare) = (held.into_values().collect(), self.sibling()?);
        self.device().context.making_room(|| {
            // SAFETY: nothing else has the spare stream, and the graph holds all that its calls name.
            self.driver().call(OPERATION, |backend| unsafe {
                belongings.program.prepare(backend, spare.handle, may_be_native)
            })
        })?;
        Ok((Graph::new(name, held, belongings), result))
    }

    /// For work that a driver's graph cannot hold. A graph with any is replayed from its list.
    pub(crate) fn forgo_native_graph(&self) {
        self.lane.iter().flat_map(Lane::lock).for_each(|mut capture| capture.may_be_native = false);
    }
}
