//! Memory that the other ranks of a node have mapped: a segment on the host, or a chunk through device IPC.

use std::collections::BTreeMap;
use std::sync::Arc;

use forebay::{Address, Buffer, Device, Export, Pool, PoolOptions, Region, Space, Stream, View};
use parking_lot::Mutex;

use super::{Comm, require_running};
use crate::{Error, ErrorKind, Result};

/// CUDA shares whole blocks of this size, so a smaller chunk would expose its neighbours.
const GRANULE: usize = 2 << 20;

type Exported = Arc<Mutex<Buffer<u8>>>;

pub(crate) struct Window {
    /// They come first, so that they are closed before `own` tells that this rank has finished.
    peers: BTreeMap<usize, Buffer<u8>>,
    pub(crate) own: Exported,
}

impl Window {
    pub(crate) fn of_peer(&self, peer: usize) -> Result<View<'_, u8>> {
        let mapped = self.peers.get(&peer).map(Buffer::view);
        mapped.ok_or_else(|| Error::invalid(format!("the memory of rank {peer} is not mapped")))
    }
}

struct SharedPool {
    window: Window,
    start: Address,
    bytes: u64,
    /// The pool holds a clone.
    token: Arc<()>,
}

/// The windows of one set of ranks that outlive a plan. All ranks list the same ones.
#[derive(Default)]
pub(crate) struct Windows {
    pools: BTreeMap<u64, SharedPool>,
    pools_made: u64,
    /// A device's chunk must not be freed while another process has it mapped.
    chunks: Vec<Exported>,
}

impl Windows {
    pub(crate) fn are_possible_on(device: &Device) -> bool {
        ["host", "cuda:", "hip:"].iter().any(|family| device.name().starts_with(family))
    }

    /// Collective. This rank offers `bytes`, and maps what `peers` offer.
    pub(crate) fn open(
        &mut self,
        comm: &Comm,
        stream: &Stream,
        bytes: usize,
        peers: &[usize],
    ) -> Result<Window> {
        let on_host = stream.device().properties().shares_host_memory;
        let name = (on_host && bytes > 0).then(SegmentName::new);
        let (own, export) = comm.agree(offer(stream, bytes, name.as_ref()))?;
        let exports = comm.gather(&export)?;
        let own = Arc::new(Mutex::new(own));
        if !on_host {
            self.chunks.push(Arc::clone(&own));
        }
        let offered = peers.iter().filter_map(|&peer| Some((peer, exports[peer].as_ref()?)));
        let mapped = offered.map(|(peer, export)| {
            // SAFETY: a segment stays mapped, and the peer keeps a chunk until `sweep` or `close`. An exchange
            // reads it only between the peer's notice and the closing vote.
            Ok((peer, unsafe { stream.import(&Export::from_bytes(export)?) }?))
        });
        Ok(Window { peers: comm.agree(mapped.collect())?, own })
    }

    /// Collective. A pool in a new window.
    pub(crate) fn pool(
        &mut self,
        comm: &Comm,
        stream: &Stream,
        bytes: usize,
        peers: &[usize],
    ) -> Result<Pool> {
        let window = self.open(comm, stream, bytes.max(1), peers)?;
        let (start, bytes, kind) = {
            let own = window.own.lock();
            (own.address(), own.len() as u64, own.kind().unwrap_or(forebay::MemoryKind::Device))
        };
        let token = Arc::new(());
        // SAFETY: the owner keeps the memory. Other ranks only read it, while an exchange has borrowed the buffer.
        let region =
            unsafe { Region::new(start, bytes, kind, (Arc::clone(&window.own), Arc::clone(&token))) };
        let options =
            PoolOptions { name: "shareable".to_owned(), space: Space::Region(region), ..Default::default() };
        let pool = comm.agree(Pool::new(stream.device(), options).map_err(Error::from))?;
        self.pools_made += 1;
        self.pools.insert(self.pools_made, SharedPool { window, start, bytes, token });
        Ok(pool)
    }

    /// The number of the pool that holds a view, which is never zero, and the view's offset there.
    pub(crate) fn locate(&self, view: View<'_, u8>) -> Option<[u64; 2]> {
        self.pools.iter().find_map(|(&number, pool)| {
            let offset = view.address().0.checked_sub(pool.start.0)?;
            (offset < pool.bytes && view.len() as u64 <= pool.bytes - offset).then_some([number, offset])
        })
    }

    pub(crate) fn of_pool(&self, number: u64) -> Result<&Window> {
        self.pools
            .get(&number)
            .map(|pool| &pool.window)
            .ok_or_else(|| Error::invalid("a peer's pool is unknown"))
    }

    /// Collective. Frees what every rank has finished with.
    pub(crate) fn sweep(&mut self, comm: &Comm) {
        let in_use = |holders: Vec<usize>| comm.greatest(&holders).into_iter().map(|holders| holders > 1);
        if !self.pools.is_empty() {
            let mut kept = in_use(self.pools.values().map(|pool| Arc::strong_count(&pool.token)).collect());
            self.pools.retain(|_, _| kept.next() == Some(true));
        }
        if !self.chunks.is_empty() {
            let mut kept = in_use(self.chunks.iter().map(Arc::strong_count).collect());
            self.chunks.retain(|_| kept.next() == Some(true));
        }
    }

    /// Collective if there are chunks. A rank that cannot wait for the others leaves them to the process's end.
    pub(crate) fn close(&mut self, comm: &Comm) {
        self.pools.clear();
        if std::thread::panicking() || require_running().is_err() {
            std::mem::forget(std::mem::take(&mut self.chunks));
        } else if !self.chunks.is_empty() {
            comm.barrier();
        }
    }
}

/// It is removed as soon as the peers have mapped the segment, so that a job that is killed leaves nothing behind.
struct SegmentName(String);

impl SegmentName {
    fn new() -> Self {
        Self(format!("forebay-exchange-{}-{:016x}", std::process::id(), fastrand::u64(..)))
    }
}

impl Drop for SegmentName {
    fn drop(&mut self) {
        // It is gone already if the segment could not be made.
        _ = rustix::shm::unlink(format!("/{}", self.0));
    }
}

fn offer(stream: &Stream, bytes: usize, name: Option<&SegmentName>) -> Result<(Buffer<u8>, Option<Vec<u8>>)> {
    if bytes == 0 {
        return Ok((Buffer::default(), None));
    }
    let bytes = bytes.checked_next_multiple_of(GRANULE).unwrap_or(usize::MAX);
    let space =
        name.map_or(Space::Device, |name| Space::Shared { name: name.0.clone(), bytes: bytes as u64 });
    let options =
        PoolOptions { name: "exchange window".to_owned(), space, plain_chunks: true, ..Default::default() };
    let pool =
        Pool::new(stream.device(), options).map_err(|error| Error::new(ErrorKind::OutOfMemory, error))?;
    let own = pool.alloc(stream, bytes)?;
    let export = own.export()?.to_bytes();
    Ok((own, Some(export)))
}
