//! Buffers that share memory because they are live in different stages.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering};

use forebay_heap::{Effort, Lifetime, Placement};

use super::Scope;
use crate::memory::Span;
use crate::{Buffer, Error, Pod, Result, View, ViewMut};

const ALIGNMENT: u64 = 256;
const OPERATION: &str = "plan memory";

/// Buffers with a first and a last stage each, laid out so that those that are never live together overlap.
///
/// ```
/// let stream = forebay::Device::best()?.stream()?;
/// let mut plan = forebay::Plan::new();
/// let raw = plan.declare::<u32>("raw", 0..=1, 1024)?;
/// let clean = plan.declare::<u32>("clean", 1..=2, 1024)?;
/// let result = plan.declare::<u32>("result", 2..=2, 1024)?;
/// assert_eq!(plan.bytes()?, 2 * 4096);
///
/// let mut memory = stream.alloc::<u8>(plan.bytes()? as usize)?;
/// let mut stages = plan.over(memory.view_mut())?;
/// stream.fill(&mut stages.enter(0)?.get(raw)?, 7)?;
/// let stage = stages.enter(1)?;
/// stream.copy(&mut stage.get(clean)?, &stage.get(raw)?)?;
/// let stage = stages.enter(2)?;
/// stream.copy(&mut stage.get(result)?, &stage.get(clean)?)?;
/// # Ok::<(), forebay::Error>(())
/// ```
#[derive(Debug)]
pub struct Plan {
    id: u64,
    names: Vec<&'static str>,
    lifetimes: Vec<Lifetime>,
    /// `None` since the last change.
    placement: Option<Placement>,
}

/// Names one buffer of a [`Plan`].
#[derive(Clone, Copy, Debug)]
pub struct Planned<T> {
    plan: u64,
    index: usize,
    element: PhantomData<fn() -> T>,
}

impl Default for Plan {
    fn default() -> Self {
        Self::new()
    }
}

impl Plan {
    /// An empty plan.
    pub fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            names: Vec::new(),
            lifetimes: Vec::new(),
            placement: None,
        }
    }

    /// Adds a buffer of `len` elements, which keeps its values through `stages`.
    pub fn declare<T: Pod>(
        &mut self,
        name: &'static str,
        stages: RangeInclusive<u32>,
        len: usize,
    ) -> Result<Planned<T>> {
        const { assert!(align_of::<T>() as u64 <= ALIGNMENT, "planned buffers are aligned to 256 bytes") };
        if stages.is_empty() {
            return Err(Error::invalid(OPERATION, format!("{name:?} ends before it begins: {stages:?}")));
        }
        let (lower, upper) = (u64::from(*stages.start()), u64::from(*stages.end()) + 1);
        self.lifetimes.push(Lifetime { lower, upper, bytes: Buffer::<T>::checked_bytes(len)? });
        self.names.push(name);
        self.placement = None;
        Ok(Planned { plan: self.id, index: self.names.len() - 1, element: PhantomData })
    }

    /// Changes a buffer's length, as for the next batch's input. Planning again takes microseconds.
    pub fn set_len<T: Pod>(&mut self, buffer: Planned<T>, len: usize) -> Result<()> {
        let (index, bytes) = (self.index_of(buffer)?, Buffer::<T>::checked_bytes(len)?);
        if std::mem::replace(&mut self.lifetimes[index].bytes, bytes) != bytes {
            self.placement = None;
        }
        Ok(())
    }

    /// The memory that it needs.
    pub fn bytes(&mut self) -> Result<u64> {
        self.placement().map(|placement| placement.planned_bytes)
    }

    /// The most bytes that are live in one stage, which no layout can beat.
    pub fn peak_live_bytes(&mut self) -> Result<u64> {
        self.placement().map(|placement| placement.peak_live_bytes)
    }

    /// Lays the buffers out in `memory`, which has at least [`bytes`](Self::bytes).
    pub fn over<'a>(&'a mut self, memory: ViewMut<'a, u8>) -> Result<Stages<'a>> {
        let bytes = self.bytes()?;
        if (memory.len() as u64) < bytes {
            return Err(Error::invalid(
                OPERATION,
                format!("it needs {bytes} bytes, and was given {}", memory.len()),
            ));
        }
        Ok(Stages {
            memory: memory.span(),
            next: 0,
            taken_in: vec![Cell::new(0); self.names.len()],
            plan: self,
        })
    }

    fn placement(&mut self) -> Result<&Placement> {
        let placement = self
            .placement
            .take()
            .map_or_else(|| forebay_heap::plan(&self.lifetimes, ALIGNMENT, Effort::Quick), Ok);
        Ok(self.placement.insert(placement.map_err(|error| Error::invalid(OPERATION, error))?))
    }

    fn index_of<T>(&self, buffer: Planned<T>) -> Result<usize> {
        (buffer.plan == self.id)
            .then_some(buffer.index)
            .ok_or_else(|| Error::invalid(OPERATION, "the buffer is of another plan"))
    }
}

impl Scope<'_> {
    /// Allocates the memory of `plan` as one buffer called `name`.
    pub fn alloc_plan<'a>(&'a self, name: &'static str, plan: &'a mut Plan) -> Result<Stages<'a>> {
        let memory = self.alloc(name, plan.bytes()? as usize)?;
        plan.over(memory)
    }
}

/// One pass through the stages of a [`Plan`].
pub struct Stages<'a> {
    plan: &'a Plan,
    /// Uses are ordered by their bytes in this, so reuse waits for every stream as any other write does.
    memory: Span<'a>,
    /// One more than the present stage.
    next: u64,
    /// For each buffer, what `next` was when it was last taken.
    taken_in: Vec<Cell<u64>>,
}

/// The buffers that are live in one stage. They cannot outlive it.
pub struct Stage<'a>(&'a Stages<'a>);

impl Stages<'_> {
    /// Goes on to a later stage.
    pub fn enter(&mut self, stage: u32) -> Result<Stage<'_>> {
        if u64::from(stage) < self.next {
            return Err(Error::invalid(
                OPERATION,
                format!("stage {stage} does not come after stage {}", self.next - 1),
            ));
        }
        self.next = u64::from(stage) + 1;
        Ok(Stage(self))
    }
}

impl<'a> Stage<'a> {
    /// A buffer that is live in this stage, once. In its first stage its values are arbitrary.
    pub fn get<T: Pod>(&self, buffer: Planned<T>) -> Result<ViewMut<'a, T>> {
        let &Stages { plan, memory, next, ref taken_in } = self.0;
        let (index, stage) = (plan.index_of(buffer)?, next - 1);
        let (name, Lifetime { lower, upper, bytes }) = (plan.names[index], plan.lifetimes[index]);
        if !(lower..upper).contains(&stage) {
            return Err(Error::invalid(
                OPERATION,
                format!("{name:?} is live in stages {lower}..={}, not in {stage}", upper - 1),
            ));
        }
        if taken_in[index].replace(next) == next {
            return Err(Error::invalid(
                OPERATION,
                format!("{name:?} has been taken in stage {stage} already"),
            ));
        }
        let offset = memory.offset + plan.placement.as_ref().expect("`over` has planned").offsets[index];
        ViewMut::<u8>::new(View::new(Span { offset, bytes, ..memory })).cast_mut()
    }
}

impl std::fmt::Debug for Stages<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Stages({:?})", self.plan.names)
    }
}

impl std::fmt::Debug for Stage<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Stage({})", self.0.next - 1)
    }
}
