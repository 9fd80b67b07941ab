use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use forebay::Stream;

/// How long a gate holds before it gives up, so that a wrong wait fails instead of hanging.
const PATIENCE: Duration = Duration::from_secs(20);

/// Holds a stream with a blocking callback, which makes a race certain. Dropping it opens it.
///
/// CUDA may run all callbacks on one thread, so hold one gate at a time on a real device.
pub struct Gate {
    _opens_when_dropped: Sender<()>,
    gave_up: Arc<OnceLock<()>>,
}

impl Gate {
    /// Holds all later work of `stream`.
    pub fn on(stream: &Stream) -> forebay::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let gave_up = Arc::new(OnceLock::new());
        let to_set = Arc::clone(&gave_up);
        stream.callback(move || {
            if receiver.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                _ = to_set.set(());
            }
        })?;
        Ok(Self { _opens_when_dropped: sender, gave_up })
    }

    /// Opens it, and fails if the caller was blocked behind it.
    pub fn open(self) -> anyhow::Result<()> {
        anyhow::ensure!(self.gave_up.get().is_none(), "the host waited for a gated stream");
        Ok(())
    }

    /// Opens it once any work that wrongly ignores the gate has had time to run.
    pub fn open_late(self) -> anyhow::Result<()> {
        std::thread::sleep(Duration::from_millis(20));
        self.open()
    }
}
