use std::fmt;
use std::sync::Arc;

use forebay_hal::{Backend, KernelHandle, KernelInfo, Language, Parameters};
use parking_lot::Mutex;

use super::module::kernels_of;
use super::{Arguments, Grid, Module};
use crate::foreign::UseList;
use crate::monitor::Label;
use crate::{Activity, Error, Result, Stream};

const OPERATION: &str = "launch";
/// The first is preferred. Larger blocks balance worse, and smaller ones run into the limit on blocks.
const BLOCK_SIZES: [u32; 6] = [256, 128, 512, 1024, 64, 32];

/// One entry point of a [`Module`].
#[derive(Clone)]
pub struct Kernel {
    module: Module,
    handle: KernelHandle,
    name: String,
    info: KernelInfo,
    /// Without dynamic shared memory.
    best_threads: u32,
    /// The driver's latest answers, as threads, shared bytes and blocks. A grid may ask at each launch.
    resident: Arc<Mutex<Vec<[u32; 3]>>>,
}

/// How much of a device a kernel can fill with blocks of one size.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Occupancy {
    /// Blocks that each compute unit runs at once.
    pub blocks_per_unit: u32,
    /// Blocks that the device runs at once.
    pub blocks: u32,
    /// Their threads, as a share of the most that the device can hold.
    pub share: f64,
}

impl Module {
    /// Finds the kernel called `name`.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        const OPERATION: &str = "find a kernel";
        let module = &self.0;
        // SAFETY: the module is live.
        let found = module.context.driver.call_behind_all_work(OPERATION, |backend| unsafe {
            kernels_of(backend)?.kernel(module.handle, name)
        })?;
        let (handle, info) = found.ok_or_else(|| {
            let advice = match module.context.driver.backend.kernels().map(|kernels| kernels.language()) {
                Some(Language::Wgsl) => "declare it with `@compute`",
                _ => "declare it with FB_KERNEL or `extern \"C\"`, or else give its mangled name",
            };
            Error::invalid(OPERATION, format!("{} has no {name:?}; {advice}", module.name))
        })?;
        let kernel = Kernel {
            module: self.clone(),
            handle,
            name: name.to_owned(),
            info,
            best_threads: 0,
            resident: Arc::default(),
        };
        Ok(Kernel { best_threads: kernel.find_best_threads(0)?, ..kernel })
    }
}

impl Kernel {
    /// Its name in the module.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its registers, memory and limits.
    #[inline]
    pub fn info(&self) -> &KernelInfo {
        &self.info
    }

    /// How many blocks of `threads`, with this much dynamic shared memory, run at once.
    pub fn occupancy(&self, threads: u32, shared_bytes: u32) -> Result<Occupancy> {
        self.require_block_fits(threads, shared_bytes)?;
        let driver = &self.module.0.context.driver;
        let blocks_per_unit = self.resident_blocks(threads, shared_bytes)?;
        if blocks_per_unit == 0 {
            return Err(self.refusal(format_args!(
                "no block of {threads} threads and {shared_bytes} shared bytes fits"
            )));
        }
        let share = f64::from(blocks_per_unit * threads) / f64::from(self.info.threads_per_unit);
        Ok(Occupancy { blocks_per_unit, blocks: blocks_per_unit * driver.properties.compute_units, share })
    }

    fn resident_blocks(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        const OPERATION: &str = "find a kernel's occupancy";
        let driver = &self.module.0.context.driver;
        driver.permit(OPERATION)?;
        let mut known = self.resident.lock();
        if let Some(&[.., blocks]) = known.iter().find(|known| known[..2] == [threads, shared_bytes]) {
            return Ok(blocks);
        }
        // SAFETY: the module keeps the kernel alive.
        let blocks = driver.call_kernels(OPERATION, |kernels| unsafe {
            kernels.resident_blocks(self.handle, threads, shared_bytes)
        })?;
        known.truncate(2 * BLOCK_SIZES.len());
        known.insert(0, [threads, shared_bytes, blocks]);
        Ok(blocks)
    }

    /// The block size that keeps the most threads resident.
    #[inline]
    pub fn best_threads(&self, shared_bytes: u32) -> Result<u32> {
        if shared_bytes == 0 { Ok(self.best_threads) } else { self.find_best_threads(shared_bytes) }
    }

    fn find_best_threads(&self, shared_bytes: u32) -> Result<u32> {
        if self.info.fixed_threads.is_some() {
            return Ok(self.info.most_threads);
        }
        let mut best = (0.0, 0);
        for threads in BLOCK_SIZES.map(|threads| threads.min(self.info.most_threads)) {
            let share = if best.0 < 1.0 { self.occupancy(threads, shared_bytes)?.share } else { break };
            best = if share > best.0 { (share, threads) } else { best };
        }
        Ok(best.1)
    }

    #[inline(always)]
    pub(super) fn require_block_fits(&self, threads: u32, shared_bytes: u32) -> Result<()> {
        let KernelInfo { most_threads, most_dynamic_shared_bytes: most_bytes, .. } = self.info;
        if !(1..=most_threads).contains(&threads) {
            return Err(self.refusal(format_args!(
                "a block has {threads} threads, and must have from 1 to {most_threads}"
            )));
        }
        if shared_bytes > most_bytes {
            return Err(self.refusal(format_args!(
                "it asks for {shared_bytes} shared bytes, and the most is {most_bytes}"
            )));
        }
        Ok(())
    }

    #[inline(always)]
    fn require_matching(&self, parameters: &Parameters) -> Result<()> {
        match &self.info.parameter_bytes {
            Some(wanted) if !parameters.sizes().eq(wanted.iter().copied()) => {
                Err(self.mismatch(parameters, wanted))
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn mismatch(&self, parameters: &Parameters, wanted: &[u32]) -> Error {
        let given = parameters.sizes().len();
        match (1..).zip(parameters.sizes().zip(wanted)).find(|(_, (given, wanted))| given != *wanted) {
            Some((place, (passed, bytes))) if given == wanted.len() => self
                .refusal(format_args!("parameter {place} has {bytes} bytes, and its argument has {passed}")),
            _ => self.refusal(format_args!("it has {} parameters, and was given {given}", wanted.len())),
        }
    }

    #[cold]
    pub(super) fn refusal(&self, problem: fmt::Arguments<'_>) -> Error {
        Error::invalid(OPERATION, format!("{:?}: {problem}", self.name))
    }
}

impl Stream {
    /// Queues `kernel`, in order with the other uses of the buffers among its [`Arguments`]. Their number and
    /// sizes are checked where the driver tells them, as CUDA does from 12.4 on.
    ///
    /// # Safety
    /// The arguments have the types of the kernel's parameters. It reads only the buffers and constants among
    /// them, within their bounds, and writes only those given as `&mut`.
    #[inline]
    pub unsafe fn launch<'a>(
        &self,
        kernel: &Kernel,
        grid: Grid,
        arguments: impl Arguments<'a>,
    ) -> Result<()> {
        let mut list = UseList::new();
        let mut parameters = Parameters::default();
        arguments.pass(&mut list, &mut parameters);
        self.driver().require_same(OPERATION, &kernel.module.0.context.driver)?;
        kernel.require_matching(&parameters)?;
        let (Some(shape), handle) = (grid.shape(kernel)?, kernel.handle) else { return Ok(()) };
        // SAFETY: the caller's promise; the kernel's module outlives its launches and its graphs.
        let launch = move |backend: &dyn Backend, stream, parameters: &Parameters| unsafe {
            kernels_of(backend)?.launch(stream, handle, &shape, parameters)
        };
        let label = || Label::over(Activity::Kernel, OPERATION, &kernel.name, &list);
        if self.is_plain(&list) {
            return self.call_plainly(label, &list, |backend| launch(backend, self.handle, &parameters));
        }
        let label = label();
        self.lane.iter().try_for_each(|lane| lane.keep(kernel.module.clone()))?;
        self.enqueue(label, &list, move |backend, stream| launch(backend, stream, &parameters))?;
        self.finish_if_debugging(label)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({:?} of {:?})", self.name, self.module)
    }
}
