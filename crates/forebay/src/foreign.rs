//! Work that other code queues on a Forebay stream.

use smallvec::SmallVec;

use crate::memory::Use;
use crate::monitor::Label;
use crate::{Address, AsView, AsViewMut, NativeStream, Result, Stream};

pub(crate) type UseList<'a> = SmallVec<Use<'a>, 8>;

/// The memory that foreign work touches: `&` for what it reads, `&mut` for what it writes, and
/// tuples or vectors of those.
pub trait Uses<'a> {
    /// An [`Address`] for each reference, in the same shape.
    type Addresses;

    #[doc(hidden)]
    fn declare(self, list: &mut UseList<'a>) -> Self::Addresses;
}

impl<'a, V: AsView> Uses<'a> for &'a V {
    type Addresses = Address;

    #[inline(always)]
    fn declare(self, list: &mut UseList<'a>) -> Address {
        let span = self.view().span;
        list.push(span.read());
        span.address()
    }
}

impl<'a, V: AsViewMut> Uses<'a> for &'a mut V {
    type Addresses = Address;

    #[inline(always)]
    fn declare(self, list: &mut UseList<'a>) -> Address {
        let span = self.view_mut().span();
        list.push(span.write());
        span.address()
    }
}

impl<'a, U: Uses<'a>> Uses<'a> for Vec<U> {
    type Addresses = Vec<U::Addresses>;

    fn declare(self, list: &mut UseList<'a>) -> Self::Addresses {
        self.into_iter().map(|uses| uses.declare(list)).collect()
    }
}

impl<'a> Uses<'a> for () {
    type Addresses = ();

    fn declare(self, _: &mut UseList<'a>) {}
}

/// Calls the macro `each` with the type names of every tuple of 1 to 16.
macro_rules! for_tuples {
    ($each:ident) => { for_tuples!($each A B C D E F G H I J K L M N O P); };
    ($each:ident $last:ident) => { $each!($last); };
    ($each:ident $first:ident $($rest:ident)+) => {
        $each!($first $($rest)+);
        for_tuples!($each $($rest)+);
    };
}
pub(crate) use for_tuples;

macro_rules! tuple {
    ($($item:ident)+) => {
        impl<'a, $($item: Uses<'a>),+> Uses<'a> for ($($item,)+) {
            type Addresses = ($($item::Addresses,)+);

            #[inline(always)]
            #[expect(non_snake_case, reason = "the type names double as variable names")]
            fn declare(self, list: &mut UseList<'a>) -> Self::Addresses {
                let ($($item,)+) = self;
                ($($item.declare(list),)+)
            }
        }
    };
}
for_tuples!(tuple);

impl Stream {
    /// Lets `queue` put work of its own on this stream, ordered like Forebay's operations.
    ///
    /// `queue` gets the native stream and an address for each of `uses`. It must have queued all its
    /// work when it returns.
    ///
    /// ```
    /// # let stream = forebay::Device::open("host")?.stream()?;
    /// # fn launch_axpy(_: forebay::NativeStream, _: forebay::Address, _: forebay::Address) {}
    /// let x = stream.upload(&[1.0f32; 64])?;
    /// let mut y = stream.alloc_zeroed::<f32>(64)?;
    /// stream.foreign((&x, &mut y), |native, (x, y)| launch_axpy(native, x, y))?;
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn foreign<'a, U: Uses<'a>, R>(
        &self,
        uses: U,
        queue: impl FnOnce(NativeStream, U::Addresses) -> R,
    ) -> Result<R> {
        let mut list = UseList::new();
        let addresses = uses.declare(&mut list);
        let label = Label::other("queue foreign work", 0).named("foreign work");
        self.permit_now(label.operation)?;
        let _ordered = self.order_foreign(label, &list)?;
        Ok(queue(self.driver().backend.native_stream(self.handle), addresses))
    }

    /// The native handle, to queue work with at any time until this stream is dropped.
    ///
    /// From now on, a dropped buffer that this stream allocated or used is reused only behind all
    /// work then in the stream, seen or not. Another stream's *use* of such a buffer still follows
    /// only the work that was declared through [`foreign`](Self::foreign). In a
    /// [capture](Self::capture), work on the handle runs at once and is no part of the graph.
    pub fn native(&self) -> NativeStream {
        self.timeline.expose();
        self.driver().backend.native_stream(self.handle)
    }
}
