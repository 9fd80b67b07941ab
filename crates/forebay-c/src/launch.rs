//! Launching compiled kernels, and functions on the host's cores.

use std::ffi::c_void;

use forebay::raw::{self, Argument, Memory};
use forebay::{ErrorLog, Grid, Items, Kernel, Stream};
use smallvec::SmallVec;

use crate::arena::OpenScope;
use crate::handle::{Held, get};
use crate::kernel::ByteConstant;
use crate::status::{Failure, Result, forebay_status, guard};
use crate::values::{Text, User, address, array, required};

/// What an argument's `pointer` is.
pub type forebay_argument_kind = u32;
/// A value of `bytes`, which is read now.
pub const FOREBAY_ARGUMENT_VALUE: forebay_argument_kind = 0;
/// Forebay's memory, which is passed as a pointer and read.
pub const FOREBAY_ARGUMENT_READ: forebay_argument_kind = 1;
/// The same, and it may be written.
pub const FOREBAY_ARGUMENT_WRITE: forebay_argument_kind = 2;
/// Forebay's memory that is not passed, but reached through other memory.
pub const FOREBAY_ARGUMENT_INDIRECT: forebay_argument_kind = 3;
/// A forebay_constant that the kernel reads.
pub const FOREBAY_ARGUMENT_CONSTANT: forebay_argument_kind = 4;
/// A forebay_error_log.
pub const FOREBAY_ARGUMENT_LOG: forebay_argument_kind = 5;
/// A pipeline's forebay_scope, for the log of that batch.
pub const FOREBAY_ARGUMENT_JOB_LOG: forebay_argument_kind = 6;

/// One argument of a kernel. Its memory is ordered with other streams, and kept alive by a graph.
#[repr(C)]
pub struct forebay_argument {
    /// What it is.
    pub kind: forebay_argument_kind,
    /// The value's place, the memory or the handle.
    pub pointer: *const c_void,
    /// The size of a value or of memory. For memory, zero means the rest of its allocation.
    pub bytes: usize,
}

/// The threads of a launch. Set `items`, `blocks` or `is_resident`; with all zero, nothing is queued.
#[repr(C)]
pub struct forebay_grid {
    /// A thread for each item, and some more to fill the last block.
    pub items: usize,
    /// Exactly these blocks. After the first, zero counts as one.
    pub blocks: [u32; 3],
    /// The threads of a block, likewise. Without `blocks` only the first counts, and zero picks the best.
    pub threads: [u32; 3],
    /// Dynamic shared memory of each block.
    pub shared_bytes: u32,
    /// As many blocks as the device runs at once.
    pub is_resident: bool,
}

/// Works on the items from `begin` up to `end`, beside other threads. Calls that need the driver fail there.
pub type forebay_host_kernel = Option<extern "C" fn(begin: usize, end: usize, user: User)>;

impl forebay_grid {
    fn translate(&self) -> Result<Grid> {
        let axes = |[x, y, z]: [u32; 3]| [x, y.max(1), z.max(1)];
        let rows = |grid: Grid| if self.threads[0] == 0 { grid } else { grid.threads(self.threads[0]) };
        let grid = match (self.items, self.blocks[0], self.is_resident) {
            (0, 1.., false) => Grid::blocks(axes(self.blocks), axes(self.threads)),
            (items, 0, false) => rows(Grid::items(items)),
            (0, 0, true) => rows(Grid::resident()),
            _ => return Err(Failure::argument("a grid has only one of `items`, `blocks` and `is_resident`")),
        };
        Ok(grid.shared_bytes(self.shared_bytes))
    }
}

/// The handle that an argument is.
enum Owner {
    None,
    Constant(Held<ByteConstant, 1>),
    Log(Held<ErrorLog, 1>),
    Job(Held<OpenScope<'static>, 1>),
}

impl forebay_argument {
    fn owner(&self) -> Result<Owner> {
        Ok(match self.kind {
            FOREBAY_ARGUMENT_CONSTANT => Owner::Constant(get(self.pointer.cast())?),
            FOREBAY_ARGUMENT_LOG => Owner::Log(get(self.pointer.cast())?),
            FOREBAY_ARGUMENT_JOB_LOG => Owner::Job(OpenScope::get(self.pointer.cast())?),
            _ => Owner::None,
        })
    }

    fn translate<'a>(&self, owner: &'a Owner) -> Result<Argument<'a>> {
        let start = address(self.pointer);
        // SAFETY: the caller's promise.
        let memory = || unsafe {
            if self.bytes == 0 { Memory::from(start) } else { Memory::at(start, self.bytes as u64) }
        };
        let is_empty = self.pointer.is_null() && self.bytes == 0;
        Ok(match (self.kind, owner) {
            (_, Owner::Constant(constant)) => Argument::Constant(&constant.0),
            (_, Owner::Log(log)) => Argument::Log(log),
            (_, Owner::Job(scope)) => Argument::Log(scope.job()?.error_log()),
            (FOREBAY_ARGUMENT_VALUE, _) if self.bytes == 0 => {
                return Err(Failure::argument("a value has no bytes"));
            }
            (FOREBAY_ARGUMENT_VALUE, _) => {
                // SAFETY: the caller's promise.
                Argument::Value(unsafe { array(self.pointer.cast(), self.bytes, "a value") }?)
            }
            (FOREBAY_ARGUMENT_READ | FOREBAY_ARGUMENT_WRITE, _) if is_empty => Argument::Empty,
            (FOREBAY_ARGUMENT_READ, _) => Argument::Read(memory()?),
            (FOREBAY_ARGUMENT_WRITE, _) => Argument::Write(memory()?),
            (FOREBAY_ARGUMENT_INDIRECT, _) => Argument::Indirect(memory()?),
            (kind, _) => return Err(Failure::argument(format!("{kind} is no kind of argument"))),
        })
    }
}

fn with_arguments(
    first: *const forebay_argument,
    count: usize,
    queue: impl FnOnce(&mut [Argument<'_>]) -> Result,
) -> Result {
    // SAFETY: the caller's promise.
    let all = unsafe { array(first, count, "the arguments") }?.iter();
    let all =
        all.filter(|argument| argument.kind != FOREBAY_ARGUMENT_INDIRECT || !argument.pointer.is_null());
    let owners: SmallVec<_, 12> = all.clone().map(forebay_argument::owner).collect::<Result<_>>()?;
    let mut arguments: SmallVec<_, 12> =
        all.zip(&owners).map(|(argument, owner)| argument.translate(owner)).collect::<Result<_>>()?;
    queue(&mut arguments)
}

/// Queues a kernel. The number and sizes of its arguments are checked where the driver tells them.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_launch(
    stream: *mut Stream,
    kernel: *mut Kernel,
    grid: Option<&forebay_grid>,
    arguments: *const forebay_argument,
    count: usize,
) -> forebay_status {
    guard(|| {
        let (stream, kernel, grid) = (get(stream)?, get(kernel)?, required(grid, "the grid")?.translate()?);
        with_arguments(arguments, count, |arguments| {
            // SAFETY: the caller's promise.
            Ok(unsafe { raw::launch(&stream, &kernel, grid, arguments) }?)
        })
    })
}

/// Queues a function on at most `threads` of the host's cores, or on all for zero. It finds its memory through `user`,
/// which must last until it has run, in a graph every time. `uses`, which may be empty, declares that memory.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_run_on_host(
    stream: *mut Stream,
    name: Text,
    items: usize,
    threads: usize,
    kernel: forebay_host_kernel,
    user: User,
    uses: *const forebay_argument,
    count: usize,
) -> forebay_status {
    guard(|| {
        let (stream, name, kernel) = (get(stream)?, name.name()?, required(kernel, "the kernel")?);
        let items = if threads == 0 { Items::new(items) } else { Items::new(items).on_threads(threads) };
        with_arguments(uses, count, |uses| {
            Ok(raw::run(&stream, name, items, uses, move |part| kernel(part.start, part.end, user))?)
        })
    })
}
