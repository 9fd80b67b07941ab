//! An open wgpu device, with its errors as results. Left alone, wgpu panics on each.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use wgpu::wgc::device::WaitIdleError;
use wgpu::{ErrorFilter, Features};

use crate::{Error, ErrorKind, Result};

/// Each is taken if the device has it.
const FEATURES: Features = Features::MAPPABLE_PRIMARY_BUFFERS
    .union(Features::PASSTHROUGH_SHADERS)
    .union(Features::TIMESTAMP_QUERY)
    .union(Features::SHADER_F16)
    .union(Features::SHADER_F64)
    .union(Features::SHADER_I16)
    .union(Features::SHADER_INT64)
    .union(Features::SHADER_INT64_ATOMIC_MIN_MAX)
    .union(Features::SHADER_INT64_ATOMIC_ALL_OPS)
    .union(Features::SHADER_FLOAT32_ATOMIC)
    .union(Features::SUBGROUP)
    .union(Features::SUBGROUP_BARRIER);
/// The least that wgpu allows. A larger chunk is an allocation of its own, so freeing it gives it back.
const SUBALLOCATED_BYTES: u64 = 4 << 20;

pub(super) struct Device {
    pub(super) raw: wgpu::Device,
    pub(super) limits: wgpu::Limits,
    queue: wgpu::Queue,
    /// Why the device is lost, or work was refused that had been accepted from its caller.
    fault: Arc<OnceLock<String>>,
}

impl Device {
    pub(super) fn open(adapter: &wgpu::Adapter) -> Result<Self> {
        let (raw, queue) = pollster::block_on(adapter.request_device(&wgpu::DeviceDescriptor {
            required_features: adapter.features() & FEATURES,
            required_limits: adapter.limits(),
            memory_hints: wgpu::MemoryHints::Manual {
                suballocated_device_memory_block_size: SUBALLOCATED_BYTES..SUBALLOCATED_BYTES,
            },
            ..Default::default()
        }))
        .map_err(|error| Error::failed("request a device", error))?;
        let fault = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (Arc::clone(&fault), Arc::clone(&fault));
        raw.on_uncaptured_error(Arc::new(move |error| _ = on_error.set(error.to_string())));
        raw.set_device_lost_callback(move |reason, message| {
            _ = on_loss.set(format!("the device is lost ({reason:?}) {message}").trim_end().to_owned());
        });
        // SAFETY: the handler touches only statics. It runs before those of the driver, which is loaded by now.
        unsafe { libc::atexit(leave_driver) };
        Ok(Self { limits: raw.limits(), raw, queue, fault })
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.fault
            .get()
            .map_or(Ok(()), |fault| Err(Error { kind: ErrorKind::Fault, ..Error::failed("wgpu", fault) }))
    }

    pub(super) fn fail(&self, cause: impl ToString) -> Error {
        Error {
            kind: ErrorKind::Fault,
            ..Error::failed("wgpu", self.fault.get_or_init(|| cause.to_string()))
        }
    }

    /// Makes an object. A refusal is the caller's error, and harms nothing else.
    pub(super) fn make<T>(&self, call: &'static str, make: impl FnOnce(&wgpu::Device) -> T) -> Result<T> {
        let scopes = [ErrorFilter::Internal, ErrorFilter::OutOfMemory, ErrorFilter::Validation]
            .map(|filter| self.raw.push_error_scope(filter));
        let made = releasing_temporaries(|| make(&self.raw));
        let refusal =
            scopes.into_iter().rev().map(|scope| pollster::block_on(scope.pop())).fold(None, Option::or);
        self.check()?;
        match refusal {
            None => Ok(made),
            Some(error @ wgpu::Error::OutOfMemory { .. }) => Err(Error::out_of_memory(call, error)),
            Some(error) => Err(Error::failed(call, error.to_string().trim_end())),
        }
    }

    pub(super) fn nanoseconds_per_tick(&self) -> f64 {
        self.queue.get_timestamp_period().into()
    }

    /// Returns the submission's index.
    pub(super) fn submit(&self, encode: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<u64> {
        let _inside = InDriver::enter()?;
        let index = releasing_temporaries(|| {
            let mut encoder = self.raw.create_command_encoder(&Default::default());
            encode(&mut encoder);
            let commands = encoder.finish().as_core().expect("it is native");
            self.queue.as_core().expect("it is native").submit(&[commands])
        });
        self.check()?;
        index.ok_or_else(|| self.fail("a submission was refused"))
    }

    /// Whether a submission completes within `timeout`. wgpu's own `poll` panics on a lost device; its core's does not.
    pub(super) fn poll(&self, index: u64, timeout: Duration) -> Result<bool> {
        let _inside = InDriver::enter()?;
        let wait = wgpu::wgt::PollType::Wait { submission_index: Some(index), timeout: Some(timeout) };
        match releasing_temporaries(|| self.raw.as_core().expect("it is native").poll(wait)) {
            Ok(_) => self.check().map(|()| true),
            Err(WaitIdleError::Timeout) => self.check().map(|()| false),
            Err(error) => Err(self.fail(error)),
        }
    }
}

/// Metal leaves temporary objects to the thread's autorelease pool, which a plain thread drains only when it ends.
/// wgpu opens a pool around only some of its calls.
fn releasing_temporaries<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_vendor = "apple")]
    return objc2::rc::autoreleasepool(|_| work());
    #[cfg(not(target_vendor = "apple"))]
    work()
}

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static THREADS_IN_DRIVER: AtomicUsize = AtomicUsize::new(0);

/// Keeps the driver from being torn down under one of the back end's own threads.
struct InDriver;

impl InDriver {
    fn enter() -> Result<Self> {
        THREADS_IN_DRIVER.fetch_add(1, Ordering::SeqCst);
        // Dropping it takes the count back.
        let entered = Self;
        if IS_EXITING.load(Ordering::SeqCst) {
            return Err(Error::failed("wgpu", "the process is exiting"));
        }
        Ok(entered)
    }
}

impl Drop for InDriver {
    fn drop(&mut self) {
        THREADS_IN_DRIVER.fetch_sub(1, Ordering::SeqCst);
    }
}

/// The wait is bounded, because a forked child has the count without the threads.
extern "C" fn leave_driver() {
    let start = Instant::now();
    if !IS_EXITING.swap(true, Ordering::SeqCst) {
        while THREADS_IN_DRIVER.load(Ordering::SeqCst) > 0 && start.elapsed() < Duration::from_secs(1) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::command::Command;
    use super::super::memory::{Kind, Place, Storage};
    use super::super::queue::Queue;
    use super::*;

    fn queue_and_buffer() -> (Queue, Place) {
        let adapter = super::super::adapter::find_all(wgpu::Backend::Vulkan).unwrap().remove(0);
        let queue = Queue::new(Device::open(&adapter).unwrap(), false);
        let place = Place::start_of(Storage::new(&queue.device, Kind::Device, 256).unwrap());
        (queue, place)
    }

    #[test]
    #[ignore = "needs Vulkan"]
    fn a_lost_device_is_a_fault_and_no_panic() {
        let (queue, to) = queue_and_buffer();
        let before = queue.push([Command::Clear { to: to.clone(), bytes: 256 }]);
        queue.wait(before).unwrap();
        queue.device.raw.as_core().unwrap().handle_hal_error(wgpu::hal::DeviceError::Lost);
        let after = queue.push([Command::Clear { to, bytes: 256 }]);
        for error in
            [queue.wait(after).err(), Storage::new(&queue.device, Kind::Pinned, 4).err()].map(Option::unwrap)
        {
            assert!(
                error.kind == ErrorKind::Fault && error.message.contains("the device is lost"),
                "{error}"
            );
        }
    }

    #[test]
    #[ignore = "needs Vulkan"]
    fn a_refused_command_is_a_fault_and_no_panic() {
        let (queue, to) = queue_and_buffer();
        let error = queue.wait(queue.push([Command::Clear { to, bytes: 512 }])).unwrap_err();
        assert!(error.kind == ErrorKind::Fault && error.message.contains("512"), "{error}");
    }
}
