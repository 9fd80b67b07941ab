//! Calls that only drivers newer than 12.0 have.

use std::ffi::c_uint;

use super::Cuda;
use crate::Piece;
use crate::gpu::api::{Location, Object, STREAM_LEGACY, status};
use crate::gpu::table::Status;

/// `CUmemcpyAttributes`
#[repr(C)]
#[derive(Default)]
struct CopyAttributes {
    source_access_order: c_uint,
    location_hints: [Location; 2],
    flags: c_uint,
}

impl Cuda {
    /// `None` before driver 12.4, which has no `cuFuncGetParamInfo`.
    ///
    /// # Safety
    /// `function` is live.
    pub(super) unsafe fn query_parameters(&self, function: Object) -> Option<Vec<u32>> {
        type Call = unsafe extern "system" fn(Object, usize, *mut usize, *mut usize) -> u32;
        const PAST_THE_LAST: u32 = 1;
        let mut sizes = Vec::new();
        // SAFETY: the type matches `cuda.h`.
        unsafe {
            let call = self.library.get::<Call>("cuFuncGetParamInfo").ok()?;
            loop {
                let mut bytes = 0;
                match call(function, sizes.len(), &mut 0, &mut bytes) {
                    status::SUCCESS => sizes.push(bytes as u32),
                    code => return (code == PAST_THE_LAST).then_some(sizes),
                }
            }
        }
    }

    /// `None` before driver 13.0, which has no `cuMemcpyBatchAsync` of this form, and for the legacy stream,
    /// which that refuses.
    ///
    /// # Safety
    /// As [`Backend::copy_batch_natively`](crate::Backend::copy_batch_natively), with the context current.
    pub(super) unsafe fn copy_batch(&self, stream: Object, pieces: &[Piece]) -> Option<Status<Self>> {
        type Call = unsafe extern "system" fn(
            *const u64,
            *const u64,
            *const u64,
            usize,
            *const CopyAttributes,
            *const usize,
            usize,
            Object,
        ) -> u32;
        const CALL: &str = "cuMemcpyBatchAsync_v2";
        const IN_STREAM_ORDER: c_uint = 1;
        if stream <= STREAM_LEGACY {
            return None;
        }
        let column = |field: fn(&Piece) -> u64| pieces.iter().map(field).collect::<Vec<u64>>();
        let (to, from, bytes) =
            (column(|piece| piece.to.0), column(|piece| piece.from.0), column(|piece| piece.bytes));
        let attributes = CopyAttributes { source_access_order: IN_STREAM_ORDER, ..Default::default() };
        // SAFETY: the type matches `cuda.h`, and the arrays outlive the call.
        let code = unsafe {
            self.library.get::<Call>(CALL).ok()?(
                to.as_ptr(),
                from.as_ptr(),
                bytes.as_ptr(),
                pieces.len(),
                &attributes,
                &0,
                1,
                stream,
            )
        };
        Some(Status::of(CALL, code))
    }
}
