//! One kernel that runs on every device.

use forebay::{AsView, AsViewMut, Device, Grid, Kernel, KernelSource, Language, Module, Result, Stream};

/// The source of the suite's kernels, in the language of `device`.
pub fn kernel_source(device: &Device) -> KernelSource {
    match device.kernel_language() {
        Some(Language::Wgsl) => KernelSource::new("kernels.wgsl", include_str!("kernels.wgsl")),
        _ => KernelSource::new("kernels.cu", include_str!("kernels.cu")),
    }
}

/// `y += a * x`, compiled where the device runs such kernels, and as a closure where it does not.
pub struct Axpy(Option<Kernel>);

impl Axpy {
    /// Loads it, which may wait for the device.
    pub fn new(device: &Device) -> Result<Self> {
        let load = || Module::compile(device, &kernel_source(device))?.kernel("axpy");
        device.runs_compiled_kernels().then(load).transpose().map(Self)
    }

    /// Queues it.
    ///
    /// # Panics
    /// If the lengths differ.
    pub fn queue(
        &self,
        stream: &Stream,
        a: u32,
        x: &impl AsView<Element = u32>,
        y: &mut impl AsViewMut<Element = u32>,
    ) -> Result<()> {
        let (x, mut y) = (x.view(), y.view_mut());
        let len = x.len();
        assert_eq!(len, y.len());
        match &self.0 {
            // SAFETY: the arguments are the kernel's, and both buffers have `len` elements.
            Some(kernel) => unsafe { stream.launch(kernel, Grid::items(len), (&x, &mut y, a, len)) },
            None => stream.run("axpy", len, (&x, &mut y), move |items, (x, y)| {
                y.iter_mut().zip(&x[items]).for_each(|(y, x)| *y = y.wrapping_add(a.wrapping_mul(*x)));
            }),
        }
    }
}
