//! Guests' streams, of which Forebay sees only handles.

use std::sync::Arc;
use std::thread::ThreadId;

use forebay_hal::Sharing;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::GuestStream;
use crate::{Device, Error, NativeStream, Result, Stream};

/// CUDA's second name for the null stream.
const LEGACY: NativeStream = NativeStream(1);
const PER_THREAD: NativeStream = NativeStream(2);

pub(super) struct Streams {
    device: Device,
    table: Mutex<Table>,
}

type Key = (NativeStream, Option<ThreadId>);

#[derive(Default)]
struct Table {
    known: HashMap<Key, Known>,
    /// While there are any, every stream is away: any may join a capture between a check and an event.
    captures: usize,
}

struct Known {
    stream: Arc<Stream>,
    is_lasting: bool,
    identity: Option<u64>,
}

/// While it lives, no call waits for the whole device, which would spoil a capture.
pub(super) struct Capture<'a>(&'a Streams);

impl Streams {
    pub(super) fn new(device: &Device) -> Self {
        Self { device: device.clone(), table: Mutex::default() }
    }

    pub(super) fn call<T>(&self, call: impl FnOnce(&dyn Sharing) -> forebay_hal::Result<T>) -> Result<T> {
        let missing = || {
            forebay_hal::Error::unsupported("guests", "only CUDA can tell what others do with its streams")
        };
        self.device
            .context
            .driver
            .call("serve another library", |backend| call(backend.sharing().ok_or_else(missing)?))
    }

    fn key(&self, native: NativeStream) -> Key {
        match native {
            LEGACY | PER_THREAD if !self.device.name().starts_with("cuda") => (native, None),
            LEGACY => (NativeStream(0), None),
            _ => (native, (native == PER_THREAD).then(|| std::thread::current().id())),
        }
    }

    /// Forebay's stream for the handle, which may have named an earlier one. Its work can be stamped, but not used.
    ///
    /// # Safety
    /// The stream is live now, and for ever if it says so.
    pub(super) unsafe fn find(&self, guest: GuestStream) -> Result<Arc<Stream>> {
        let (key, mut table) = (self.key(guest.native), self.table.lock());
        let (is_lasting, is_capturing) =
            (guest.is_lasting || key.0.0 == 0 || key.1.is_some(), table.captures > 0);
        if !table.known.contains_key(&key) {
            // SAFETY: the stream is touched only during visits, unless it lasts.
            let stream = Arc::new(unsafe { self.device.adopt_stream(key.0) }?);
            stream.timeline.set_away(true);
            table.known.insert(key, Known { stream, is_lasting: false, identity: None });
        }
        let known = table.known.get_mut(&key).expect("it is known by now");
        if is_lasting && !std::mem::replace(&mut known.is_lasting, true) {
            known.stream.timeline.set_away(is_capturing);
        }
        Ok(Arc::clone(&known.stream))
    }

    /// The number of the capture that the stream is part of.
    pub(super) fn capture_of(&self, stream: &Stream) -> Result<Option<u64>> {
        if stream.handle.0 == 0 {
            Ok(None)
        } else {
            // SAFETY: the caller has just been given the handle. The null stream cannot capture.
            self.call(|sharing| unsafe { sharing.capture(stream.handle) })
        }
    }

    /// Runs `work` while the stream, which is not capturing, may be used.
    ///
    /// # Safety
    /// As [`find`](Self::find), which gave `stream`.
    pub(super) unsafe fn visit<T>(
        &self,
        guest: GuestStream,
        mut stream: Arc<Stream>,
        work: impl FnOnce(&Arc<Stream>) -> Result<T>,
    ) -> Result<T> {
        if !guest.is_lasting && stream.handle.0 != 0 {
            // SAFETY: the caller's promise.
            let (key, identity) = (
                self.key(guest.native),
                self.call(|sharing| unsafe { sharing.stream_identity(stream.handle) })?,
            );
            let before = self.table.lock().known.get(&key).and_then(|known| known.identity);
            // If the handle has gone to a new stream, that does not follow the old one's work.
            if before.is_some_and(|before| before != identity) && !self.synchronize_device()? {
                self.table.lock().known.remove(&key);
                // SAFETY: the caller's promise.
                stream = unsafe { self.find(guest) }?;
            }
            if before != Some(identity) {
                self.table.lock().known.entry(key).and_modify(|known| known.identity = Some(identity));
            }
        }
        let _visit = stream.timeline.visit();
        work(&stream)
    }

    /// Returns `false`, and does nothing, during a capture.
    pub(super) fn synchronize_device(&self) -> Result<bool> {
        if self.table.lock().captures > 0 {
            Ok(false)
        } else {
            self.device.context.synchronize_device().map(|()| true)
        }
    }

    pub(super) fn begin_capture(&self) {
        let mut table = self.table.lock();
        table.captures += 1;
        if table.captures == 1 {
            for known in table.known.values().filter(|known| known.is_lasting) {
                // The event lets the capture's memory come from what this stream has freed.
                match known.stream.timeline.record(false) {
                    Err(Error::Capturing { .. }) => {}
                    other => crate::driver::log_failure(other.map(drop)),
                }
                known.stream.timeline.set_away(true);
            }
        }
    }

    pub(super) fn end_capture(&self) {
        let mut table = self.table.lock();
        table.captures -= 1;
        if table.captures == 0 {
            table
                .known
                .values()
                .filter(|known| known.is_lasting)
                .for_each(|known| known.stream.timeline.set_away(false));
        }
    }

    pub(super) fn capture(&self) -> Capture<'_> {
        self.begin_capture();
        Capture(self)
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        self.0.end_capture();
    }
}
