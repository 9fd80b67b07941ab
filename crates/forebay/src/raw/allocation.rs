//! Allocating and freeing by address.

use std::sync::{Arc, OnceLock};

use super::entry::Entry;
use super::{Memory, SpaceKind, bad_address, index};
use crate::memory::Block;
use crate::pool::{PoolCore, Shard};
use crate::{Address, Barrier, Buffer, Error, Pod, Pool, Result, Stream};

const FREE: &str = "free";
const NULL: Address = Address(0);

/// A stream's shards of the first few pools, besides its own, that it has allocated raw memory from. A free looks
/// there before it takes the index's lock.
#[derive(Default)]
pub(crate) struct OtherShards([OnceLock<Arc<Shard>>; 8]);

impl OtherShards {
    fn add(&self, shard: &Arc<Shard>) {
        _ = self.0.iter().any(|place| Arc::ptr_eq(place.get_or_init(|| Arc::clone(shard)), shard));
    }
}

/// Allocates in the order of `stream`. No bytes give the address zero.
#[inline(always)]
pub fn allocate(pool: &Pool, stream: &Stream, bytes: u64) -> Result<Address> {
    if stream.lane.is_none() {
        let shard = if pool == stream.pool() {
            &stream.shard
        } else {
            stream.driver().require_same("allocate", pool.driver())?;
            let shard = pool.shard(&stream.timeline);
            stream.other_shards.add(shard);
            shard
        };
        if let Some(start) = shard.take_young(bytes) {
            return Ok(Address(start));
        }
    }
    allocate_slowly(pool, stream, bytes, false)
}

/// Allocates memory that the host and every stream may use at once. It waits for the memory's earlier users, and
/// through `stream`, which is best kept idle.
pub fn allocate_now(pool: &Pool, stream: &Stream, bytes: u64) -> Result<Address> {
    stream.permit_now("allocate for use at once")?;
    allocate_slowly(pool, stream, bytes, true)
}

#[inline(never)]
fn allocate_slowly(pool: &Pool, stream: &Stream, bytes: u64, waits: bool) -> Result<Address> {
    stream.driver().require_same("allocate", pool.driver())?;
    let (core, shard) = (pool.core(), pool.shard(&stream.timeline));
    if bytes == 0 || stream.lane.is_some() {
        return keep(pool.alloc::<u8>(stream, bytes as usize)?.into_block(), Some(core));
    }
    let placed = shard.take(Buffer::<u8>::checked_bytes(bytes as usize)?)?;
    // SAFETY: the block has just been placed, and each path below gives it one owner.
    let block = || unsafe { Block::placed(shard, bytes, placed) };
    if waits && placed.count > shard.timeline.completed() {
        shard.timeline.synchronize_to(placed.count).inspect_err(|_| drop(block()))?;
    }
    index::list(core);
    if core.space != SpaceKind::Lent && shard.keep_young(placed, bytes) {
        return Ok(Address(placed.start));
    }
    keep(block(), Some(core))
}

pub(super) fn keep(block: Block, pool: Option<&Arc<PoolCore>>) -> Result<Address> {
    if block.bytes == 0 { Ok(NULL) } else { index::insert(&Entry::owning(block, pool)) }
}

/// Makes a buffer a raw allocation, whose free drops it. That is how wrapped, registered and imported memory
/// becomes known. It is refused, and dropped, if it overlaps other such memory.
pub fn adopt<T: Pod>(buffer: Buffer<T>) -> Result<Address> {
    let block = buffer.into_block();
    let pool = block.shard().map(Shard::pool);
    keep(block, pool.as_ref())
}

/// Frees in the order of `stream`, which may be any of the same device, and does not wait. Freeing zero does nothing.
///
/// The memory is reused only behind all that is queued so far on this stream, on the one that allocated it and on
/// those given to [`use_on`], and behind every operation of Forebay's on it.
///
/// # Safety
/// Nothing else uses the memory from now on. An address that is not live is an error, but one that has been given
/// out again is taken for the new allocation.
#[inline(always)]
pub unsafe fn free(stream: &Stream, address: Address) -> Result<()> {
    if stream.shard.free_young(address.0) { Ok(()) } else { free_elsewhere(stream, address) }
}

#[inline(never)]
fn free_elsewhere(stream: &Stream, address: Address) -> Result<()> {
    let mut others = stream.other_shards.0.iter().map_while(OnceLock::get);
    if others.any(|shard| shard.free_young(address.0)) {
        return Ok(());
    }
    to_free(address)?.map_or(Ok(()), |entry| release(&entry, stream))
}

/// `None` if there is nothing to do. A forked child leaves its parent's memory alone.
fn to_free(address: Address) -> Result<Option<Arc<Entry>>> {
    match (address != NULL).then(|| index::get(FREE, address)) {
        None | Some(Err(Error::Forbidden { barrier: Barrier::Forked, .. })) => Ok(None),
        Some(entry) => entry.and_then(|entry| entry.require_base(FREE, address).map(|()| Some(entry))),
    }
}

fn release(entry: &Arc<Entry>, stream: &Stream) -> Result<()> {
    stream.driver().require_same(FREE, &entry.home().timeline.driver)?;
    index::remove(FREE, entry)?;
    if !stream.driver().generation.is_parent() {
        entry.stamp(&stream.timeline);
        entry.stamp_users();
    }
    Ok(())
}

/// Waits for all work on the memory's device, other libraries' too, and frees it.
///
/// # Safety
/// As [`free`].
pub unsafe fn free_now(address: Address) -> Result<()> {
    let Some(entry) = to_free(address)? else { return Ok(()) };
    match entry.home().context.synchronize_device() {
        // Nothing can be allocated any more, so the memory is not reused.
        Ok(()) | Err(Error::Forbidden { barrier: Barrier::Exiting | Barrier::Forked, .. }) => {
            index::remove(FREE, &entry)
        }
        failed => failed,
    }
}

/// Declares that `stream` uses the allocation that holds `address`, so that its free also covers what is then queued
/// there. It makes no stream wait.
pub fn use_on(stream: &Stream, address: Address) -> Result<()> {
    const OPERATION: &str = "declare a use of";
    if address == NULL { Ok(()) } else { index::get(OPERATION, address)?.add_user(OPERATION, stream) }
}

/// Replaces an allocation with one of `bytes` from the same pool, in the order of `stream`, and keeps the bytes that
/// fit. Zero stands for an empty allocation of the stream's pool. On failure nothing changes.
///
/// # Safety
/// As [`free`].
pub unsafe fn resize(stream: &Stream, address: Address, bytes: u64) -> Result<Address> {
    const OPERATION: &str = "resize";
    if address == NULL {
        return allocate(stream.pool(), stream, bytes);
    }
    replace(OPERATION, stream, address, |old| {
        let shard = old.shard().ok_or_else(|| bad_address(OPERATION, address, "it is not from a pool"))?;
        Buffer::allocate(shard, bytes as usize)
    })
}

/// As [`resize`], to the same size in `pool`, which may be of any space and device. Memory on another device is
/// ready for use on return.
///
/// # Safety
/// As [`free`].
pub unsafe fn move_to(stream: &Stream, address: Address, pool: &Pool) -> Result<Address> {
    if address == NULL {
        return Ok(NULL);
    }
    replace("move", stream, address, |old| stream.alloc_on_any_device(pool, old.bytes as usize))
}

fn replace(
    operation: &'static str,
    stream: &Stream,
    address: Address,
    allocate: impl FnOnce(&Block) -> Result<Buffer<u8>>,
) -> Result<Address> {
    stream.permit_now(operation)?;
    let old = index::get(operation, address)?;
    old.require_base(operation, address)?;
    stream.driver().require_same(operation, &old.home().timeline.driver)?;
    let mut new = allocate(old.block())?;
    let kept = new.len().min(old.block().bytes as usize);
    stream.copy(&mut new.slice_mut(..kept)?, &Memory::of(Arc::clone(&old), address, kept as u64)?)?;
    let new = adopt(new)?;
    if let Some((entry, name)) = index::find_known(new, |_| true).zip(old.name()) {
        entry.set_name(&name);
    }
    release(&old, stream).map(|()| new)
}
