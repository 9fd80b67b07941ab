//! Work that wgpu is known to accept, and its encoding.

use std::sync::Arc;

use smallvec::SmallVec;

use super::clock::Reading;
use super::memory::{Kind, Place, Storage};

/// It keeps its buffers from being reused until it is dropped.
pub(super) enum Command {
    /// Whole words, between two buffers.
    Copy {
        to: Place,
        from: Place,
        bytes: u64,
    },
    /// Whole words.
    Clear {
        to: Place,
        bytes: u64,
    },
    Dispatch(Dispatch),
    /// The dispatch does nothing. Metal takes no time from an empty pass.
    ReadClock(Arc<Reading>, Dispatch),
}

pub(super) struct Dispatch {
    pub(super) pipeline: wgpu::ComputePipeline,
    pub(super) bindings: wgpu::BindGroup,
    pub(super) blocks: [u32; 3],
    pub(super) buffers: SmallVec<Arc<Storage>, 6>,
}

impl Dispatch {
    fn encode(&self, pass: &mut wgpu::ComputePass<'_>) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bindings, &[]);
        pass.dispatch_workgroups(self.blocks[0], self.blocks[1], self.blocks[2]);
    }
}

impl Command {
    fn may_write(&self) -> &[Arc<Storage>] {
        match self {
            Self::Copy { to, .. } | Self::Clear { to, .. } => std::slice::from_ref(&to.storage),
            Self::Dispatch(dispatch) => &dispatch.buffers,
            Self::ReadClock(reading, _) => std::slice::from_ref(&reading.slot().place.storage),
        }
    }
}

/// wgpu puts a barrier between any two commands that use one buffer, unless both only read it.
pub(super) fn encode(commands: &[Command], encoder: &mut wgpu::CommandEncoder) {
    let share_a_pass =
        |a: &Command, b: &Command| matches!((a, b), (Command::Dispatch(_), Command::Dispatch(_)));
    for run in commands.chunk_by(share_a_pass) {
        match &run[0] {
            Command::Copy { to, from, bytes } => {
                encoder.copy_buffer_to_buffer(
                    &from.storage.buffer,
                    from.offset,
                    &to.storage.buffer,
                    to.offset,
                    *bytes,
                );
            }
            Command::Clear { to, bytes } => encoder.clear_buffer(&to.storage.buffer, to.offset, Some(*bytes)),
            Command::Dispatch(_) => {
                let mut pass = encoder.begin_compute_pass(&Default::default());
                for command in run {
                    if let Command::Dispatch(dispatch) = command {
                        dispatch.encode(&mut pass);
                    }
                }
            }
            Command::ReadClock(reading, nothing) => {
                let slot = reading.slot();
                let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
                    query_set: &slot.queries,
                    beginning_of_pass_write_index: None,
                    end_of_pass_write_index: Some(slot.index),
                });
                nothing.encode(
                    &mut encoder
                        .begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes }),
                );
                let Place { storage, offset } = &slot.place;
                encoder.resolve_query_set(
                    &slot.queries,
                    slot.index..slot.index + 1,
                    &storage.buffer,
                    *offset,
                );
            }
        }
    }
    // On Vulkan, completing does not by itself show the device's writes to the host.
    let written = commands.iter().flat_map(Command::may_write);
    let mut read_by_host: SmallVec<_, 8> =
        written.filter(|storage| matches!(storage.kind, Kind::Mapped | Kind::Pinned)).collect();
    read_by_host.sort_unstable_by_key(|storage| Arc::as_ptr(storage));
    read_by_host.dedup_by_key(|storage| Arc::as_ptr(storage));
    if !read_by_host.is_empty() {
        let state = wgpu::BufferUses::MAP_READ;
        let transitions =
            read_by_host.iter().map(|storage| wgpu::BufferTransition { buffer: &storage.buffer, state });
        encoder.transition_resources(transitions, std::iter::empty());
    }
}
