//! Launches that owe nothing to Forebay: the driver's own calls, and cudarc's safe API.

use std::cell::RefCell;
use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg, result, sys,
};
use forebay::Device;

pub const KERNEL: &str = "empty";
pub const PTX: &str = ".version 7.0\n.target sm_50\n.address_size 64\n\
    .visible .entry empty(.param .u64 a, .param .u64 b, .param .u64 c, .param .u64 d, .param .u64 len) { ret; }\n";

pub struct CudaPeers {
    streams: [Arc<CudaStream>; 2],
    raw_module: sys::CUmodule,
    raw_function: sys::CUfunction,
    function: CudaFunction,
    buffers: RefCell<[[CudaSlice<u32>; 4]; 2]>,
    threads: u32,
}

impl CudaPeers {
    /// `None` unless the device is CUDA's, whose driver is then known to load.
    pub fn of(device: &Device, threads: usize) -> Result<Option<Self>> {
        let Some(ordinal) = device.name().strip_prefix("cuda:") else { return Ok(None) };
        let context = CudaContext::new(ordinal.parse()?)?;
        let streams = [context.new_stream()?, context.new_stream()?];
        let four = |stream: &Arc<CudaStream>| {
            let one = || stream.alloc_zeros(threads);
            anyhow::Ok([one()?, one()?, one()?, one()?])
        };
        let function = context.load_module(cudarc::nvrtc::Ptx::from_src(PTX))?.load_function(KERNEL)?;
        // SAFETY: the text is whole PTX, and has this kernel.
        let (raw_module, raw_function) = unsafe {
            let module = result::module::load_data(CString::new(PTX)?.as_ptr().cast())?;
            (module, result::module::get_function(module, CString::new(KERNEL)?)?)
        };
        let buffers = RefCell::new([four(&streams[0])?, four(&streams[1])?]);
        Ok(Some(Self { streams, raw_module, raw_function, function, buffers, threads: threads as u32 }))
    }

    #[inline]
    pub fn launch_raw(&self, stream: usize) -> Result<()> {
        let mut values = [0u64; 5];
        let mut pointers = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        let (stream, pointers) = (self.streams[stream].cu_stream(), pointers.as_mut_ptr());
        // SAFETY: the kernel takes five 64-bit values, and touches nothing.
        Ok(unsafe {
            sys::cuLaunchKernel(
                self.raw_function,
                1,
                1,
                1,
                self.threads,
                1,
                1,
                0,
                stream,
                pointers,
                null_mut(),
            )
        }
        .result()?)
    }

    pub fn launch_safely(&self, stream: usize, buffers: usize) -> Result<()> {
        let [a, b, c, d] = &mut self.buffers.borrow_mut()[buffers];
        let shape =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (self.threads, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the arguments are the kernel's, and it touches nothing.
        unsafe {
            self.streams[stream]
                .launch_builder(&self.function)
                .arg(&*a)
                .arg(&*b)
                .arg(&*c)
                .arg(d)
                .arg(&0u64)
                .launch(shape)
        }?;
        Ok(())
    }

    pub fn graph_of(&self, launches: usize) -> Result<RawGraph> {
        let (stream, mut ready) = (self.streams[0].cu_stream(), null_mut());
        // SAFETY: only this thread has the stream, and the graph is destroyed once.
        unsafe {
            result::stream::begin_capture(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
            (0..launches).try_for_each(|_| self.launch_raw(0))?;
            let graph = result::stream::end_capture(stream)?;
            sys::cuGraphInstantiateWithFlags(&mut ready, graph, 0)
                .result()
                .and(result::graph::destroy(graph))?;
        }
        Ok(RawGraph { ready, stream: Arc::clone(&self.streams[0]) })
    }
}

impl Drop for CudaPeers {
    fn drop(&mut self) {
        // SAFETY: each race ends with a wait for the device, and its graph is gone.
        _ = unsafe { result::module::unload(self.raw_module) };
    }
}

pub struct RawGraph {
    ready: sys::CUgraphExec,
    stream: Arc<CudaStream>,
}

impl RawGraph {
    #[inline]
    pub fn launch(&self) -> Result<()> {
        // SAFETY: both are live.
        Ok(unsafe { sys::cuGraphLaunch(self.ready, self.stream.cu_stream()) }.result()?)
    }
}

impl Drop for RawGraph {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        _ = unsafe { result::graph::exec_destroy(self.ready) };
    }
}
