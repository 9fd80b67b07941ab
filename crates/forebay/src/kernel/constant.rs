use forebay_hal::{Parameters, Passing};

use super::arguments::pass_memory;
use super::{Arguments, Module};
use crate::foreign::UseList;
use crate::{Address, Buffer, Error, MemoryKind, Pod, Result, Stream, Uses, View};

/// An array in a module's constant memory. Give it as `&` to each launch that reads it, which orders the
/// launch against writes. It fills the parameter of `FB_AND_CONSTANT`, and so none on CUDA.
#[derive(Debug)]
pub struct Constant<T: Pod>(Buffer<T>);

/// Keeps the module loaded, and the name taken.
struct Lease(Module, String);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.0.lent.lock().remove(&self.1);
    }
}

impl Module {
    /// Finds the constant array called `name`. One handle to it can exist at a time, and its first use follows
    /// all that is queued on the device.
    pub fn constant<T: Pod>(&self, stream: &Stream, name: &str) -> Result<Constant<T>> {
        const OPERATION: &str = "find a constant";
        let (module, context) = (&self.0, &self.0.context);
        stream.driver().require_same(OPERATION, &context.driver)?;
        stream.permit_now(OPERATION)?;
        // SAFETY: the module is live.
        let found = context
            .driver
            .call_kernels(OPERATION, |kernels| unsafe { kernels.variable(module.handle, name) })?;
        let refuse = |problem: String| {
            Err(Error::invalid(OPERATION, format!("{name:?} of {} {problem}", module.name)))
        };
        let Some((start, bytes)) = found else { return refuse("does not exist".to_owned()) };
        if !bytes.is_multiple_of(size_of::<T>() as u64) || !start.0.is_multiple_of(align_of::<T>() as u64) {
            return refuse(format!(
                "has {bytes} bytes, which are no array of {}",
                std::any::type_name::<T>()
            ));
        }
        if !module.lent.lock().insert(name.to_owned()) {
            return refuse("already has a handle".to_owned());
        }
        let lease = Lease(self.clone(), name.to_owned());
        context.order_after(&stream.timeline, &context.all_work())?;
        stream.lend(start, bytes, MemoryKind::Device, false, lease).map(Constant)
    }
}

impl<T: Pod> Constant<T> {
    /// Its elements, to read.
    pub fn view(&self) -> View<'_, T> {
        self.0.view()
    }
}

impl Stream {
    /// Sets the elements from `offset` on, after the launches that read them and before later ones.
    pub fn write_constant<T: Pod>(
        &self,
        constant: &mut Constant<T>,
        offset: usize,
        values: &[T],
    ) -> Result<()> {
        self.upload_into(&mut constant.0.slice_mut(offset..offset.saturating_add(values.len()))?, values)
    }
}

impl<'a, T: Pod> Arguments<'a> for &'a Constant<T> {
    #[inline]
    fn pass(self, list: &mut UseList<'a>, parameters: &mut Parameters) {
        pass_memory(self, Passing::Constant, list, parameters);
    }
}

impl<'a, T: Pod> Uses<'a> for &'a Constant<T> {
    type Addresses = Address;

    #[inline]
    fn declare(self, list: &mut UseList<'a>) -> Address {
        self.0.declare(list)
    }
}

impl<'a, T: Pod> Uses<'a> for &'a mut Constant<T> {
    type Addresses = Address;

    #[inline]
    fn declare(self, list: &mut UseList<'a>) -> Address {
        (&mut self.0).declare(list)
    }
}
