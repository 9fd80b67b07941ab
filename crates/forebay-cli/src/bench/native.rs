//! What a program without Forebay does on OpenCL and on wgpu.

use std::ptr::{null, null_mut};

use anyhow::{Context, Result, anyhow};
use cl3::{command_queue, memory};
use forebay::{Device, Stream};
use wgpu::BufferUsages;

/// Both drivers find a buffer's memory at its first use, so a buffer that is never used costs next to nothing.
pub enum NativeBuffers {
    OpenCl(Box<Stream>),
    Wgpu(Wgpu),
}

impl NativeBuffers {
    /// `None` for the other back ends.
    pub fn of(device: &Device) -> Result<Option<Self>> {
        if device.name().starts_with("opencl") {
            return Ok(Some(Self::OpenCl(device.stream()?.into())));
        }
        Ok(Wgpu::of(device)?.map(Self::Wgpu))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::OpenCl(_) => "clCreateBuffer, used",
            Self::Wgpu(_) => "wgpu's create_buffer, used",
        }
    }

    /// Creates a buffer, and queues setting its first word. Dropping the result releases it.
    pub fn create_and_use(&self, bytes: u64) -> Result<Box<dyn Send>> {
        match self {
            Self::OpenCl(stream) => {
                let (queue, word) = (stream.native().0 as _, 0u32);
                // SAFETY: the queue is live, and the buffer has a word.
                let create = || unsafe {
                    let context =
                        command_queue::get_command_queue_info(queue, command_queue::CL_QUEUE_CONTEXT)?
                            .to_ptr();
                    let buffer = memory::create_buffer(
                        context as _,
                        memory::CL_MEM_READ_WRITE,
                        bytes as usize,
                        null_mut(),
                    )?;
                    let owner = OpenClBuffer(buffer as usize);
                    let filled = command_queue::enqueue_fill_buffer(
                        queue,
                        buffer,
                        (&raw const word).cast(),
                        4,
                        0,
                        4,
                        0,
                        null(),
                    )?;
                    cl3::event::release_event(filled).and(command_queue::flush(queue)).map(|()| owner)
                };
                Ok(Box::new(create().map_err(|code| anyhow!("OpenCL error {code}"))?))
            }
            Self::Wgpu(wgpu) => {
                let buffer = wgpu.buffer(bytes, BufferUsages::STORAGE);
                wgpu.submit(|encoder| encoder.clear_buffer(&buffer, 0, Some(4)));
                Ok(Box::new(buffer))
            }
        }
    }

    pub fn finish(&self) -> Result<()> {
        match self {
            Self::OpenCl(stream) => Ok(stream.synchronize()?),
            Self::Wgpu(wgpu) => wgpu.finish(),
        }
    }
}

struct OpenClBuffer(usize);

impl Drop for OpenClBuffer {
    fn drop(&mut self) {
        // SAFETY: it is the one reference. The driver keeps the buffer until its commands have completed.
        _ = unsafe { memory::release_mem_object(self.0 as _) };
    }
}

/// A second wgpu device on the same hardware, with wgpu's own defaults for memory.
pub struct Wgpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
}

impl Wgpu {
    /// `None` for the other back ends.
    pub fn of(device: &Device) -> Result<Option<Self>> {
        if !["metal", "vulkan"].iter().any(|family| device.name().starts_with(family)) {
            return Ok(None);
        }
        let descriptor = wgpu::InstanceDescriptor {
            flags: wgpu::InstanceFlags::empty(),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        };
        let adapters =
            pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(wgpu::Backends::all()));
        let adapter = adapters
            .iter()
            .find(|adapter| adapter.get_info().name == device.properties().model)
            .context("wgpu has no such adapter")?;
        let descriptor = wgpu::DeviceDescriptor { required_limits: adapter.limits(), ..Default::default() };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))?;
        Ok(Some(Self { device, queue }))
    }

    fn buffer(&self, bytes: u64, usage: BufferUsages) -> wgpu::Buffer {
        let (size, usage) = (bytes.next_multiple_of(4), usage | BufferUsages::COPY_DST);
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        })
    }

    fn submit(&self, encode: impl FnOnce(&mut wgpu::CommandEncoder)) {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        encode(&mut encoder);
        self.queue.submit([encoder.finish()]);
    }

    fn finish(&self) -> Result<()> {
        Ok(self.device.poll(wgpu::PollType::wait_indefinitely()).map(drop)?)
    }

    /// Makes a copy between two new buffers, and waits, each time that the result is called.
    pub fn copier(&self, bytes: u64) -> impl Fn() -> Result<()> {
        let [to, from] = [(); 2].map(|()| self.buffer(bytes, BufferUsages::COPY_SRC));
        move || {
            self.submit(|encoder| encoder.copy_buffer_to_buffer(&from, 0, &to, 0, bytes));
            self.finish()
        }
    }

    /// With a copy of `data` on the device, and a buffer to read back through that has room for `largest` bytes.
    pub fn for_copies(self, data: &[u8], largest: usize) -> Result<WgpuCopies> {
        let buffer = self.buffer(data.len() as u64, BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        let copies = WgpuCopies {
            readback: self.buffer(largest as u64 + 8, BufferUsages::MAP_READ),
            buffer,
            wgpu: self,
        };
        (0..data.len() - 4)
            .step_by(64 << 20)
            .try_for_each(|start| copies.upload(data, start..(start + (64 << 20)).min(data.len() - 4)))?;
        Ok(copies)
    }
}

/// wgpu moves only whole words, so it is given those that cover each range.
pub struct WgpuCopies {
    wgpu: Wgpu,
    buffer: wgpu::Buffer,
    readback: wgpu::Buffer,
}

fn in_words(range: &std::ops::Range<usize>) -> std::ops::Range<usize> {
    range.start / 4 * 4..range.end.next_multiple_of(4)
}

impl WgpuCopies {
    pub fn upload(&self, data: &[u8], range: std::ops::Range<usize>) -> Result<()> {
        let words = in_words(&range);
        self.wgpu.queue.write_buffer(&self.buffer, words.start as u64, &data[words]);
        self.wgpu.queue.submit([]);
        self.wgpu.finish()
    }

    pub fn download(&self, destination: &mut [u8], range: std::ops::Range<usize>) -> Result<()> {
        let words = in_words(&range);
        let mapped = self.readback.slice(..words.len() as u64);
        self.wgpu.submit(|encoder| {
            encoder.copy_buffer_to_buffer(
                &self.buffer,
                words.start as u64,
                &self.readback,
                0,
                words.len() as u64,
            )
        });
        mapped.map_async(wgpu::MapMode::Read, drop);
        self.wgpu.finish()?;
        destination.copy_from_slice(&mapped.get_mapped_range()?[range.start - words.start..][..range.len()]);
        self.readback.unmap();
        Ok(())
    }
}
