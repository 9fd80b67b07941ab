//! Tables of calls into a library that is loaded at run time, and of the numbers that they take.
//!
//! Statuses and enumerations are plain integers, because a newer library may return values that no
//! header of today lists.

use std::marker::PhantomData;

use crate::{Error, Result};

pub(crate) const SUCCESS: u32 = 0;

#[derive(Clone, Copy)]
pub(crate) enum Maker {
    #[cfg(feature = "cuda")]
    Nvidia = 0,
    #[cfg(feature = "hip")]
    Amd = 1,
}

impl Maker {
    /// A row of a shared table has NVIDIA's symbol and then AMD's. Other rows have one.
    pub(crate) const fn symbol(self, row: &[&'static str]) -> &'static str {
        row[self as usize % row.len()]
    }
}

/// A library whose calls answer with a status.
pub(crate) trait Callee: 'static {
    const MAKER: Maker;
    /// Which versions have every symbol in its tables.
    const VERSIONS: &str;

    fn error(call: &'static str, code: u32) -> Error;

    /// Runs after every call, on the same thread.
    #[inline(always)]
    fn after_call(_code: u32) {}
}

/// What a call returned, and which call it was.
#[must_use]
pub(crate) struct Status<C> {
    pub(crate) code: u32,
    call: &'static str,
    callee: PhantomData<C>,
}

impl<C: Callee> Status<C> {
    #[inline(always)]
    pub(crate) fn of(call: &'static str, code: u32) -> Self {
        C::after_call(code);
        Self { code, call, callee: PhantomData }
    }

    #[inline]
    pub(crate) fn check(self) -> Result<()> {
        if self.code == SUCCESS { Ok(()) } else { Err(C::error(self.call, self.code)) }
    }
}

/// Makes a call that answers through a pointer.
#[inline]
pub(crate) fn output<T: Default, C: Callee>(call: impl FnOnce(*mut T) -> Status<C>) -> Result<T> {
    let mut value = T::default();
    call(&mut value).check().map(|()| value)
}

/// The system's own words say why.
pub(crate) fn load_error(call: &'static str, error: libloading::Error) -> Error {
    Error::failed(
        call,
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string),
    )
}

/// Declares a table. Each row becomes a method that gives a [`Status`], and each row under `plain` a
/// bare function pointer.
macro_rules! calls {
    (
        $table:ident { $($method:ident = $($symbol:ident)|+ ($($argument:ident: $type:ty),*);)* }
        $(plain { $($field:ident = $plain:ident($($plain_type:ty),*) -> $result:ty;)* })?
    ) => {
        pub(crate) struct $table<C> {
            $($method: unsafe extern "system" fn($($type),*) -> u32,)*
            $($(pub(crate) $field: unsafe extern "system" fn($($plain_type),*) -> $result,)*)?
            callee: std::marker::PhantomData<fn() -> C>,
        }

        #[allow(clippy::too_many_arguments, reason = "the library's signatures")]
        impl<C: $crate::gpu::table::Callee> $table<C> {
            /// # Safety
            /// `library` is the one that `C` stands for, and outlives the table.
            pub(crate) unsafe fn load(library: &libloading::Library) -> $crate::Result<Self> {
                let missing = |symbol| {
                    $crate::Error::failed(symbol, format!("missing from the library; {} is needed", C::VERSIONS))
                };
                // SAFETY: each type matches the symbol's declaration in the maker's header.
                unsafe {
                    Ok(Self {
                        $($method: {
                            let symbol = C::MAKER.symbol(&[$(stringify!($symbol)),+]);
                            *library.get(symbol).map_err(|_| missing(symbol))?
                        },)*
                        $($($field: *library.get(stringify!($plain)).map_err(|_| missing(stringify!($plain)))?,)*)?
                        callee: std::marker::PhantomData,
                    })
                }
            }

            $(
                #[inline]
                pub(crate) unsafe fn $method(&self, $($argument: $type),*) -> $crate::gpu::table::Status<C> {
                    let symbol = const { C::MAKER.symbol(&[$(stringify!($symbol)),+]) };
                    // SAFETY: the caller meets the library's conditions for this call.
                    $crate::gpu::table::Status::of(symbol, unsafe { (self.$method)($($argument),*) })
                }
            )*
        }

        #[cfg(all(test, feature = "hip"))]
        impl<C: $crate::gpu::table::Callee> $crate::hip::headers::Table for $table<C> {
            fn signatures() -> Vec<(&'static str, Vec<String>)> {
                use $crate::hip::headers::Shaped;
                vec![
                    $((C::MAKER.symbol(&[$(stringify!($symbol)),+]), vec![u32::shape(), $(<$type>::shape()),*]),)*
                    $($((stringify!($plain), vec![<$result>::shape(), $(<$plain_type>::shape()),*]),)*)?
                ]
            }
        }
    };
}

/// Declares numbers, each with the expressions that equal it in AMD's headers.
macro_rules! constants {
    ($($(#[$about:meta])* $name:ident: $type:ty = $value:expr => $($in_hip:literal),+;)*) => {
        $($(#[$about])* pub(crate) const $name: $type = $value;)*

        #[cfg(all(test, feature = "hip"))]
        pub(crate) const IN_HIP: &[(&str, i64)] = &[$($(($in_hip, $name as i64),)+)*];
    };
}

pub(crate) use {calls, constants};
