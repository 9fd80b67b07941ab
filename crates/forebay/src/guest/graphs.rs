//! Guests' calls about their graphs.

use std::sync::Arc;

use super::{Checkpoint, GraphPoolId, Guests};
use crate::driver::log_failure;
use crate::{Address, Error, NativeStream, Result, Stream};

/// What [`Guests::restore`] has changed.
#[derive(Clone, Debug, Default)]
pub struct Restored {
    /// The blocks that were live before.
    pub freed: Vec<Address>,
    /// The blocks that are live now, each of which the guest must free.
    pub allocated: Vec<Address>,
}

impl Guests {
    /// Keeps a graph pool's memory, freed or not, until a matching [`release`](Self::release). It need not exist yet.
    pub fn hold(&self, id: GraphPoolId) {
        self.books.lock().hold(id);
    }

    /// Undoes one [`hold`](Self::hold) or [`begin_capture`](Self::begin_capture). After the last, the pool's memory goes
    /// back as its blocks are freed, behind all work on the device.
    pub fn release(&self, id: GraphPoolId) {
        if !self.device.context.driver.generation.is_parent() {
            self.books.lock().release(id);
        }
    }

    /// How many holds it has.
    pub fn holders(&self, id: GraphPoolId) -> u32 {
        self.books.lock().graph_pools.get(&id).map_or(0, |pool| pool.holders)
    }

    /// Holds the pool. Until [`end_capture`](Self::end_capture), Forebay touches a guest's stream only in a call that
    /// names it, and does not wait for the device. Call it before the capture begins.
    pub fn begin_capture(&self, id: GraphPoolId) {
        if self.books.lock().graph_pools.get(&id).is_some_and(|pool| !pool.deferred.is_empty()) {
            log_failure(self.reclaim().map(drop));
        }
        self.streams.begin_capture();
        self.books.lock().hold(id).captures += 1;
    }

    /// Ends one [`begin_capture`](Self::begin_capture), whose hold remains.
    pub fn end_capture(&self, id: GraphPoolId) -> Result<()> {
        let mut books = self.books.lock();
        let pool = books.graph_pools.get_mut(&id).filter(|pool| pool.captures > 0);
        pool.ok_or_else(|| {
            Error::invalid("end a capture", format!("none has begun for the pool {id:?}"))
        })?
        .captures -= 1;
        drop(books);
        self.streams.end_capture();
        Ok(())
    }

    /// The pool of the graph that `stream` is capturing, which that graph holds.
    pub(super) fn pool_of_capture(self: &Arc<Self>, stream: &Stream) -> Result<Option<GraphPoolId>> {
        let Some(id) = self.streams.capture_of(stream)?.map(|capture| [u64::MAX, capture]) else {
            return Ok(None);
        };
        let mut books = self.books.lock();
        if books.graph_pools.get(&id).is_none_or(|pool| pool.holders == 0) {
            books.hold(id);
            drop(books);
            let guests = Arc::downgrade(self);
            let release =
                Box::new(move || guests.upgrade().into_iter().for_each(|guests| guests.release(id)));
            // SAFETY: the caller has just been given the handle. Releasing calls no driver.
            let kept =
                self.streams.call(|sharing| unsafe { sharing.after_captured_graph(stream.handle, release) });
            kept.inspect_err(|_| self.release(id))?;
        }
        Ok(Some(id))
    }

    pub(super) fn allocate_for_graphs(
        &self,
        id: GraphPoolId,
        stream: NativeStream,
        bytes: u64,
    ) -> Result<Address> {
        let mut books = self.books.lock();
        let pool = books.held("allocate", id)?;
        if let Some(run) = pool.take(stream, bytes) {
            return Ok(Address(run.start));
        }
        let [ample, exact] = pool.segment_sizes(bytes);
        drop(books);
        // A graph can run on any stream, so its memory must be free of all earlier work.
        let (_capture, own) = (self.streams.capture(), self.device.stream()?);
        let memory = own
            .alloc(ample as usize)
            .or_else(|error| if exact < ample { own.alloc(exact as usize) } else { Err(error) })?;
        own.drain()?;
        Ok(Address(self.books.lock().held("allocate", id)?.grow(stream, memory, bytes).start))
    }

    /// Notes which of a graph pool's blocks are live.
    pub fn checkpoint(&self, id: GraphPoolId) -> Result<Checkpoint> {
        let mut books = self.books.lock();
        books.held("take a checkpoint", id)?;
        let pool = &books.graph_pools[&id];
        Ok(Checkpoint {
            id,
            blocks: books
                .blocks_of(id)
                .map(|(address, live)| (pool.run_at(address.0), live.clone()))
                .collect(),
        })
    }

    /// Frees every block of the checkpoint's pool, and makes those that it noted live again.
    ///
    /// # Safety
    /// Nothing uses the freed blocks from now on, unless through the new ones.
    pub unsafe fn restore(&self, Checkpoint { id, blocks }: &Checkpoint) -> Result<Restored> {
        let mut books = self.books.lock();
        const OPERATION: &str = "restore a checkpoint";
        let pool = books.held(OPERATION, *id)?;
        if !blocks.iter().all(|&(run, _)| pool.has(run)) {
            return Err(Error::invalid(OPERATION, "its pool has been released since"));
        }
        pool.reset(blocks.iter().map(|&(run, _)| run));
        let freed = Vec::from_iter(books.blocks_of(*id).map(|(&address, _)| address));
        freed.iter().for_each(|&address| _ = books.remove(address));
        blocks.iter().for_each(|(run, live)| books.add(Address(run.start), live.clone()));
        Ok(Restored { freed, allocated: blocks.iter().map(|(run, _)| Address(run.start)).collect() })
    }
}
