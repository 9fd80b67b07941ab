//! The built-in kernels, embedded as PTX because a driver comes with no compiler for their source.

use std::ffi::c_void;

use super::api::{Api, Object, output};
use crate::{Address, Pattern, Result};

const PTX: &str = concat!(include_str!("../../kernels/builtin.ptx"), "\0");
const BLOCK_THREADS: u32 = 256;
/// Enough blocks to fill a multiprocessor. Kernels stride over the rest.
const BLOCKS_PER_UNIT: u32 = 8;

pub(super) struct Kernels {
    pub(super) module: Object,
    count_differences: Object,
    most_blocks: u32,
}

impl Kernels {
    /// # Safety
    /// A context is current.
    pub(super) unsafe fn load(api: &Api, compute_units: u32) -> Result<Self> {
        // SAFETY: the image and the name end in a zero byte.
        unsafe {
            let module = output(|module| api.load_module(module, PTX.as_ptr().cast()))?;
            let count_differences =
                output(|function| api.function(function, module, c"count_differences".as_ptr()))
                    .inspect_err(|_| _ = api.unload_module(module))?;
            Ok(Self { module, count_differences, most_blocks: compute_units * BLOCKS_PER_UNIT })
        }
    }

    /// # Safety
    /// As [`Backend::count_differences`](crate::Backend::count_differences), with the context current.
    pub(super) unsafe fn count_differences(
        &self,
        api: &Api,
        stream: Object,
        counter: Address,
        source: Address,
        bytes: u64,
        pattern: Pattern,
    ) -> Result<()> {
        let values = [counter.0, source.0, bytes, pattern.word().into(), pattern.width()];
        let arguments = values.each_ref().map(|value| std::ptr::from_ref(value).cast::<c_void>());
        let blocks = bytes.div_ceil(16 * u64::from(BLOCK_THREADS)).min(self.most_blocks.into()) as u32;
        // SAFETY: the kernel takes five 64-bit values, and the caller vouches for the memory.
        unsafe {
            let (function, extra) = (self.count_differences, std::ptr::null());
            api.launch(function, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream, arguments.as_ptr(), extra)
                .check()
        }
    }
}
