//! Loading and launching the built-in kernels.

use std::ffi::{CString, c_int, c_void};

use super::Vendor;
use super::api::Object;
use super::geometry::{BLOCK_THREADS, Geometry, MOST_UNITS, Method, full_tile};
use super::table::output;
use crate::{Address, LaunchShape, Pattern, Piece, Result, ShapedCopy, Unit};

/// Enough blocks to fill a multiprocessor.
const BLOCKS_PER_UNIT: u32 = 8;
/// A piece has 32 threads. They share nothing but indices, so a wavefront of 64 just copies two.
const PIECES_IN_BLOCK: usize = BLOCK_THREADS as usize / 32;
const UNITS: [(Unit, &str); 7] = [
    (Unit::Bytes(1), "1"),
    (Unit::Bytes(2), "2"),
    (Unit::Bytes(4), "4"),
    (Unit::Bytes(8), "8"),
    (Unit::Bytes(16), "16"),
    (Unit::Widen, "widen"),
    (Unit::Narrow, "narrow"),
];
const METHODS: [(Method, &str); 3] =
    [(Method::Strided, "strided"), (Method::Tiled, "tiled"), (Method::FullTiled, "full_tiled")];

pub(super) struct Builtin {
    pub(super) module: Object,
    count_differences: Object,
    copy_pieces: Object,
    fill: Option<Object>,
    shaped: Vec<((Method, Unit), Object)>,
    most_blocks: u32,
}

fn argument<T>(value: &T) -> *const c_void {
    std::ptr::from_ref(value).cast()
}

/// # Safety
/// The context is current, and `arguments` begin with what `function` takes.
unsafe fn launch(
    api: &impl Vendor,
    stream: Object,
    function: Object,
    blocks: u32,
    arguments: &[*const c_void],
) -> Result<()> {
    let shape = LaunchShape { blocks: [blocks, 1, 1], threads: [BLOCK_THREADS, 1, 1], shared_bytes: 0 };
    // SAFETY: the caller's promise.
    unsafe { api.launch_shaped(function, &shape, stream, arguments) }.check()
}

impl Builtin {
    /// # Safety
    /// The context of `device` is current.
    pub(super) unsafe fn load<V: Vendor>(api: &V, device: c_int, compute_units: u32) -> Result<Self> {
        // SAFETY: the image is whole and lives for good, and the names end in a zero byte.
        unsafe {
            let image = api.builtin_image(device)?;
            let module = output(|module| api.load_module(module, image.as_ptr().cast()))?;
            let find = |name: &str| {
                let name = CString::new(name).unwrap_or_default();
                output(|function| api.function(function, module, name.as_ptr()))
                    .inspect_err(|_| _ = api.unload_module(module))
            };
            let mut shaped = Vec::new();
            for ((method, prefix), (unit, suffix)) in
                METHODS.into_iter().flat_map(|method| UNITS.map(|unit| (method, unit)))
            {
                if method != Method::FullTiled || full_tile(unit).is_some() {
                    shaped.push(((method, unit), find(&format!("{prefix}_{suffix}"))?));
                }
            }
            let (count_differences, copy_pieces) = (find("count_differences")?, find("copy_pieces")?);
            Ok(Self {
                module,
                count_differences,
                copy_pieces,
                fill: V::FILL_KERNEL.map(find).transpose()?,
                shaped,
                most_blocks: compute_units * BLOCKS_PER_UNIT,
            })
        }
    }

    /// # Safety
    /// As [`Backend::count_differences`](crate::Backend::count_differences), with the context current.
    pub(super) unsafe fn count_differences(
        &self,
        api: &impl Vendor,
        stream: Object,
        counter: Address,
        source: Address,
        bytes: u64,
        pattern: Pattern,
    ) -> Result<()> {
        let values = [counter.0, source.0, bytes, pattern.word().into(), pattern.width()];
        let blocks = bytes.div_ceil(16 * u64::from(BLOCK_THREADS)).min(self.most_blocks.into()) as u32;
        // SAFETY: the kernel takes five 64-bit values, and the caller vouches for the memory.
        unsafe { launch(api, stream, self.count_differences, blocks, &values.each_ref().map(argument)) }
    }

    /// # Safety
    /// As [`Backend::fill`](crate::Backend::fill), with the context current and elements of two or four bytes.
    pub(super) unsafe fn fill(
        &self,
        api: &impl Vendor,
        stream: Object,
        to: Address,
        bytes: u64,
        pattern: Pattern,
    ) -> Result<()> {
        let kernel = self.fill.expect("a driver that leaves fills to a kernel names one");
        let count = bytes / pattern.width();
        let values = [to.0, count, pattern.word().into(), pattern.width()];
        let blocks = count.div_ceil(BLOCK_THREADS.into()).min(self.most_blocks.into()) as u32;
        // SAFETY: the kernel takes four 64-bit values, and the caller vouches for the memory.
        unsafe { launch(api, stream, kernel, blocks, &values.each_ref().map(argument)) }
    }

    /// # Safety
    /// As [`Backend::copy_shaped`](crate::Backend::copy_shaped), with the context current.
    pub(super) unsafe fn copy_shaped(
        &self,
        api: &impl Vendor,
        stream: Object,
        copy: &ShapedCopy,
    ) -> Result<()> {
        copy.parts(MOST_UNITS * copy.unit().written()).try_for_each(|part| {
            let Geometry { method, blocks, indices, tile } = Geometry::of(&part);
            let kernel = self.shaped.iter().find(|(key, _)| *key == (method, part.unit()));
            let &(_, kernel) = kernel.expect("each unit has a kernel for each method that it is given");
            // SAFETY: each of these kernels takes the indices, and some the tile as well.
            unsafe { launch(api, stream, kernel, blocks, &[argument(&indices), argument(&tile)]) }
        })
    }

    /// # Safety
    /// As [`Backend::copy_pieces`](crate::Backend::copy_pieces), with the context current.
    pub(super) unsafe fn copy_pieces(
        &self,
        api: &impl Vendor,
        stream: Object,
        table: &[Piece],
    ) -> Result<()> {
        let (values, blocks) =
            ([table.as_ptr() as u64, table.len() as u64], table.len().div_ceil(PIECES_IN_BLOCK) as u32);
        // SAFETY: the kernel takes two 64-bit values, and the device can address the table.
        unsafe { launch(api, stream, self.copy_pieces, blocks, &values.each_ref().map(argument)) }
    }
}
