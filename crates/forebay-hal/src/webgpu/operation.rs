//! The steps of one operation. All that can fail happens while they are gathered, before any is queued.

use smallvec::SmallVec;

use super::WebGpu;
use super::command::Command;
use super::kernel::{Bound, Kernel};
use super::memory::{Kind, Place, WORD};
use super::stream::Step;
use super::wgsl::{Binding, Role};
use crate::{Error, LaunchShape, Result};

/// Built-in kernels count bytes in 31 bits, and look a little beyond the end.
const MOST_REACH: u64 = (1 << 31) - (1 << 20);

pub(super) struct Operation<'a> {
    pub(super) gpu: &'a WebGpu,
    pub(super) steps: Vec<Step>,
}

impl Operation<'_> {
    pub(super) fn push(&mut self, command: Command) {
        match self.steps.last_mut() {
            Some(Step::Device(commands)) => commands.push(command),
            _ => self.steps.push(Step::Device(vec![command])),
        }
    }

    pub(super) fn on_host(&mut self, work: impl FnOnce() + Send + 'static) {
        self.steps.push(Step::Host(Box::new(work)));
    }

    pub(super) fn scratch(&self, kind: Kind, bytes: u64) -> Result<Place> {
        self.gpu.scratch.take(&self.gpu.queue, kind, bytes)
    }

    /// For a uniform binding.
    pub(super) fn value(&self, value: &[u8]) -> Result<Bound> {
        let place = self.gpu.scratch.put(&self.gpu.queue, value)?;
        Ok(Bound { place, bytes: (value.len() as u64).next_multiple_of(16) })
    }

    pub(super) fn binding_alignment(&self) -> u64 {
        self.gpu.queue.device.limits.min_storage_buffer_offset_alignment.into()
    }

    /// The most bytes, at any offset, that [`bind_around`](Self::bind_around) takes.
    pub(super) fn reach(&self) -> u64 {
        let most = self.gpu.queue.device.limits.max_storage_buffer_binding_size.min(MOST_REACH);
        (most - 2 * self.binding_alignment()) / 16 * 16
    }

    /// A binding that holds `bytes` at `place`, and where they begin in it.
    pub(super) fn bind_around(&self, place: &Place, bytes: u64) -> (Bound, u64) {
        let skew = place.offset % self.binding_alignment();
        (Bound { place: place.at(place.offset - skew), bytes: (skew + bytes).next_multiple_of(WORD) }, skew)
    }

    /// `bind` is asked for every binding but the grid's.
    pub(super) fn launch(
        &mut self,
        kernel: &Kernel,
        bindings: &[Binding],
        shape: &LaunchShape,
        mut bind: impl FnMut(&mut Self, &Binding) -> Result<Bound>,
    ) -> Result<()> {
        let device = &self.gpu.queue.device;
        let pipeline = kernel.pipeline(device, shape, bindings)?;
        let others = bindings.iter().filter(|binding| binding.role != Role::Grid);
        let others = others.map(|binding| bind(self, binding)).collect::<Result<SmallVec<Bound, 8>>>()?;
        let ([x, y, z], [wide, high, deep]) = (shape.blocks, shape.threads);
        let most = device.limits.max_compute_workgroups_per_dimension;
        let grid = bindings.iter().position(|binding| binding.role == Role::Grid);
        if y.max(z) > most || grid.is_none() && x > most {
            return Err(Error::failed(
                "the kernel",
                format!("a dispatch has at most {most} blocks along an axis"),
            ));
        }
        for first in (0..x).step_by(most as usize) {
            let mut bound = others.clone();
            if let Some(index) = grid {
                bound.insert(index, self.value(bytemuck::bytes_of(&[x, y, z, first, wide, high, deep]))?);
            }
            self.push(Command::Dispatch(pipeline.dispatch(device, &bound, [most.min(x - first), y, z])?));
        }
        Ok(())
    }
}
