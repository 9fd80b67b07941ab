//! Replacing a buffer's memory.

use crate::pool::Shard;
use crate::{Buffer, Device, Error, Pod, Pool, Result, Stream};

impl Stream {
    /// Changes the length, keeps the elements that fit, and sets new ones to `value`. The buffer stays in
    /// its pool, which must have room for the old and the new at once. On failure it is unchanged.
    pub fn resize<T: Pod>(&self, buffer: &mut Buffer<T>, len: usize, value: T) -> Result<()> {
        self.permit_now("resize")?;
        if len != buffer.len() {
            let (mut resized, kept) =
                (Buffer::allocate(self.shard_of("resize", buffer)?, len)?, len.min(buffer.len()));
            self.copy(&mut resized.slice_mut(..kept)?, &buffer.slice(..kept)?)?;
            self.fill(&mut resized.slice_mut(kept..)?, value)?;
            buffer.replace_with(resized);
        }
        Ok(())
    }

    /// Changes the length and leaves every element arbitrary. The old memory is freed first, so if there
    /// is still no room for the new, the buffer is left empty.
    pub fn reallocate<T: Pod>(&self, buffer: &mut Buffer<T>, len: usize) -> Result<()> {
        Buffer::<T>::checked_bytes(len)?;
        let name = buffer.name();
        for len in [0, len] {
            *buffer = Buffer::allocate(self.shard_of("reallocate", buffer)?, len)?;
        }
        name.iter().for_each(|name| buffer.set_name(name));
        Ok(())
    }

    /// Moves the elements into `pool`, which may be of any space and device. On failure the buffer is unchanged.
    pub fn move_to<T: Pod>(&self, buffer: &mut Buffer<T>, pool: &Pool) -> Result<()> {
        self.permit_now("move a buffer")?;
        let mut moved = self.alloc_on_any_device(pool, buffer.len())?;
        self.copy(&mut moved, buffer)?;
        buffer.replace_with(moved);
        Ok(())
    }

    pub(crate) fn alloc_on_any_device<T: Pod>(&self, pool: &Pool, len: usize) -> Result<Buffer<T>> {
        let is_remote = !std::ptr::eq(pool.driver(), self.driver());
        let remote = is_remote.then(|| Device::over(pool.context().clone()).stream()).transpose()?;
        pool.alloc(remote.as_ref().unwrap_or(self), len)
    }

    /// Where to find more memory like that of `buffer`. A live buffer keeps its shard usable even when the
    /// pool's handles are gone.
    fn shard_of<'a, T: Pod>(&'a self, operation: &'static str, buffer: &'a Buffer<T>) -> Result<&'a Shard> {
        let block = buffer.view().span.block;
        let Some(home) = block.home() else { return Ok(&self.shard) };
        self.driver().require_same(operation, &home.timeline.driver)?;
        block.shard().ok_or_else(|| {
            Error::invalid(operation, "the buffer's memory is not from a pool; use `move_to` first")
        })
    }
}
