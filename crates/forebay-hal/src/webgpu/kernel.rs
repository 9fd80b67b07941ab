//! An entry point, with a pipeline for each way that it has been launched.

use std::num::NonZeroU64;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::command::Dispatch;
use super::device::Device;
use super::memory::Place;
use super::native::Native;
use super::wgsl::{Access, Binding, Entry, SHARED_OVERRIDE, THREAD_OVERRIDES};
use crate::{LaunchShape, Result};

#[derive(Clone)]
pub(super) enum Code {
    /// A user's: it has bounds checks, and its shared memory begins as zeros.
    Checked(wgpu::ShaderModule),
    Builtin(wgpu::ShaderModule),
    Native(Arc<Native>),
}

pub(super) struct Kernel {
    pub(super) code: Code,
    pub(super) entry: Entry,
    pipelines: Mutex<Vec<Arc<Pipeline>>>,
}

/// A block's extents and its shared memory are compiled in.
pub(super) struct Pipeline {
    threads: [u32; 3],
    shared_words: u32,
    /// Those of native code, which follow the arguments.
    bindings: Vec<Binding>,
    layout: wgpu::BindGroupLayout,
    raw: wgpu::ComputePipeline,
}

/// What a binding gets. It is aligned, is whole words, and is within the device's limit.
#[derive(Clone)]
pub(super) struct Bound {
    pub(super) place: Place,
    pub(super) bytes: u64,
}

impl Kernel {
    pub(super) fn new(code: Code, entry: Entry) -> Self {
        Self { code, entry, pipelines: Mutex::default() }
    }

    pub(super) fn pipeline(
        &self,
        device: &Device,
        shape: &LaunchShape,
        bindings: &[Binding],
    ) -> Result<Arc<Pipeline>> {
        let threads = shape.threads;
        let shared_words =
            if self.entry.has_dynamic_shared { shape.shared_bytes.div_ceil(4).max(1) } else { 1 };
        let mut pipelines = self.pipelines.lock();
        let fits = |known: &&Arc<Pipeline>| {
            (known.threads, known.shared_words) == (threads, shared_words)
                && (!matches!(self.code, Code::Native(_)) || known.bindings == bindings)
        };
        if let Some(known) = pipelines.iter().find(fits) {
            return Ok(Arc::clone(known));
        }
        let overrides = THREAD_OVERRIDES.into_iter().zip(threads).chain([(SHARED_OVERRIDE, shared_words)]);
        let overrides = Vec::from_iter(overrides.map(|(name, value)| (name, f64::from(value))));
        let (module, constants) = match &self.code {
            Code::Checked(module) | Code::Builtin(module) => (module.clone(), &overrides[..]),
            Code::Native(native) => (native.module(device, &self.entry.name, threads)?, &[][..]),
        };
        let entries = Vec::from_iter(bindings.iter().map(layout_entry));
        let (layout, raw) = device.make("create a pipeline", |device| {
            let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
                label: None,
                entries: &entries,
            });
            let layouts = wgpu::PipelineLayoutDescriptor {
                label: None,
                bind_group_layouts: &[Some(&layout)],
                immediate_size: 0,
            };
            let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some(&self.entry.name),
                layout: Some(&device.create_pipeline_layout(&layouts)),
                module: &module,
                entry_point: Some(&self.entry.name),
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants,
                    zero_initialize_workgroup_memory: matches!(self.code, Code::Checked(_)),
                },
                cache: None,
            });
            (layout, raw)
        })?;
        let pipeline = Arc::new(Pipeline { threads, shared_words, bindings: bindings.to_vec(), layout, raw });
        pipelines.push(Arc::clone(&pipeline));
        Ok(pipeline)
    }
}

fn layout_entry(binding: &Binding) -> wgpu::BindGroupLayoutEntry {
    let ty = match binding.access {
        Access::Uniform => wgpu::BufferBindingType::Uniform,
        Access::Read | Access::Written => wgpu::BufferBindingType::Storage { read_only: false },
    };
    wgpu::BindGroupLayoutEntry {
        binding: binding.index,
        visibility: wgpu::ShaderStages::COMPUTE,
        // With this, a binding that is too short is refused to its caller, and not in a batch.
        ty: wgpu::BindingType::Buffer {
            ty,
            has_dynamic_offset: false,
            min_binding_size: NonZeroU64::new(binding.bytes),
        },
        count: None,
    }
}

impl Pipeline {
    /// `bound` has an item for each binding, and `blocks` are within the device's limit.
    pub(super) fn dispatch(&self, device: &Device, bound: &[Bound], blocks: [u32; 3]) -> Result<Dispatch> {
        let entries: SmallVec<_, 8> = (self.bindings.iter().zip(bound))
            .map(|(binding, Bound { place, bytes })| wgpu::BindGroupEntry {
                binding: binding.index,
                resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                    buffer: &place.storage.buffer,
                    offset: place.offset,
                    size: NonZeroU64::new(*bytes),
                }),
            })
            .collect();
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &self.layout, entries: &entries };
        Ok(Dispatch {
            pipeline: self.raw.clone(),
            bindings: device.make("bind the arguments", |device| device.create_bind_group(&descriptor))?,
            blocks,
            buffers: bound.iter().map(|bound| Arc::clone(&bound.place.storage)).collect(),
        })
    }
}
