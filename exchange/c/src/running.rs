//! Running a plan on the caller's pointers.

use std::ffi::c_int;
use std::ptr::NonNull;

use forebay::{Address, Buffer, MemoryKind, NativeStream, Stream};
use forebay_exchange::{Halo, Pending, Plan, Result};

use crate::boundary::{Handle, Out, destroy, guard, invalid, required, with};

pub(crate) enum AnyPlan {
    Apart(Plan<u8>),
    InPlace(Halo<u8>),
}

enum AnyPending {
    Apart(Pending<'static, u8, (Buffer<u8>, Buffer<u8>)>),
    InPlace(Pending<'static, u8, Buffer<u8>>),
}

/// An address and its bytes.
type Memory = (u64, usize);

struct Parts {
    plan: AnyPlan,
    own: Stream,
    /// The caller's stream, for the length of one exchange.
    adopted: Option<Stream>,
}

impl Parts {
    /// The plan, the stream, the output and the input. A fault goes to the plan, which tells all ranks.
    fn prepare(
        &mut self,
        output: Memory,
        input: Memory,
        native: usize,
    ) -> (&mut AnyPlan, &Stream, [Buffer<u8>; 2]) {
        let buffers = self.wrap(output, input, native).unwrap_or_else(|error| {
            match &mut self.plan {
                AnyPlan::Apart(plan) => plan.refuse_next(error),
                AnyPlan::InPlace(halo) => halo.refuse_next(error),
            }
            Default::default()
        });
        (&mut self.plan, self.adopted.as_ref().unwrap_or(&self.own), buffers)
    }

    fn wrap(&mut self, output: Memory, input: Memory, native: usize) -> Result<[Buffer<u8>; 2]> {
        let end = |(start, bytes): Memory| start.saturating_add(bytes as u64);
        if input.1 > 0 && matches!(self.plan, AnyPlan::InPlace(_)) {
            return Err(invalid("a halo has no input; its field is the output"));
        }
        if output.0.max(input.0) < end(output).min(end(input)) {
            return Err(invalid("the output overlaps the input"));
        }
        let device = self.own.device();
        let kind = match device.properties().shares_host_memory {
            true if native != 0 => return Err(invalid("on the host, the stream must be null")),
            true => MemoryKind::Pageable,
            false => {
                // SAFETY: the caller keeps the stream until the exchange has finished.
                self.adopted = Some(unsafe { device.adopt_stream(NativeStream(native)) }?);
                MemoryKind::Device
            }
        };
        let stream = self.adopted.as_ref().unwrap_or(&self.own);
        // SAFETY: the caller leaves the memory alone until the exchange has finished.
        let wrap = |(start, bytes): Memory| unsafe { stream.wrap(Address(start), bytes, kind, ()) };
        Ok([wrap(output)?, wrap(input)?])
    }
}

pub(crate) struct Exchange {
    /// It borrows the parts, which nothing else touches meanwhile.
    pending: Option<AnyPending>,
    parts: NonNull<Parts>,
    bytes: [usize; 2],
}

impl Exchange {
    pub(crate) fn new(plan: AnyPlan, own: Stream) -> Self {
        let bytes = match &plan {
            AnyPlan::Apart(plan) => [plan.output_len(), plan.input_len()],
            AnyPlan::InPlace(halo) => [halo.field_len(), 0],
        };
        Self { pending: None, parts: Box::leak(Box::new(Parts { plan, own, adopted: None })).into(), bytes }
    }

    /// # Safety
    /// The borrow ends before this is called again, unless it goes into `pending`.
    unsafe fn idle_parts(&mut self) -> Result<&'static mut Parts> {
        match self.pending {
            Some(_) => Err(invalid("the plan has been started, and not finished")),
            // SAFETY: the caller's promise.
            None => Ok(unsafe { self.parts.as_mut() }),
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.pending = None;
        // SAFETY: it is the box from `new`, and its borrow has ended.
        drop(unsafe { Box::from_raw(self.parts.as_ptr()) });
    }
}

fn on(plan: Handle, work: impl FnOnce(&mut Exchange) -> Result<()>) -> c_int {
    guard(|| with(plan, work))
}

#[unsafe(no_mangle)]
extern "C" fn forebay_exchange_destroy(plan: Handle) -> c_int {
    destroy::<Exchange>(plan)
}

#[unsafe(no_mangle)]
extern "C" fn forebay_exchange_bytes(plan: Handle, output: Out<'_, usize>, input: Out<'_, usize>) -> c_int {
    on(plan, |exchange| {
        let (output, input) = (required(output, "output_bytes")?, required(input, "input_bytes")?);
        output.write(exchange.bytes[0]);
        input.write(exchange.bytes[1]);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn forebay_exchange_run(
    plan: Handle,
    output: u64,
    output_bytes: usize,
    input: u64,
    input_bytes: usize,
    native: usize,
) -> c_int {
    on(plan, |exchange| {
        // SAFETY: the borrow ends with this call.
        let parts = unsafe { exchange.idle_parts() }?;
        // Dropping the buffers waits for the work on them.
        let outcome = match parts.prepare((output, output_bytes), (input, input_bytes), native) {
            (AnyPlan::Apart(plan), stream, [mut output, input]) => plan.run(stream, &mut output, &input),
            (AnyPlan::InPlace(halo), stream, [mut field, _]) => halo.update(stream, &mut field),
        };
        parts.adopted = None;
        outcome
    })
}

#[unsafe(no_mangle)]
extern "C" fn forebay_exchange_start(
    plan: Handle,
    output: u64,
    output_bytes: usize,
    input: u64,
    input_bytes: usize,
    native: usize,
) -> c_int {
    on(plan, |exchange| {
        // SAFETY: the borrow goes into `pending`.
        let parts = unsafe { exchange.idle_parts() }?;
        exchange.pending = Some(match parts.prepare((output, output_bytes), (input, input_bytes), native) {
            (AnyPlan::Apart(plan), stream, [output, input]) => {
                AnyPending::Apart(plan.start(stream, output, input))
            }
            (AnyPlan::InPlace(halo), stream, [field, _]) => AnyPending::InPlace(halo.start(stream, field)),
        });
        Ok(())
    })
}

const NOT_STARTED: &str = "the plan has not been started";

#[unsafe(no_mangle)]
extern "C" fn forebay_exchange_progress(plan: Handle, has_ended: Out<'_, c_int>) -> c_int {
    on(plan, |exchange| {
        required(has_ended, "has_ended")?.write(c_int::from(match &mut exchange.pending {
            Some(AnyPending::Apart(pending)) => pending.progress(),
            Some(AnyPending::InPlace(pending)) => pending.progress(),
            None => return Err(invalid(NOT_STARTED)),
        }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn forebay_exchange_finish(plan: Handle) -> c_int {
    on(plan, |exchange| {
        let outcome = match exchange.pending.take().ok_or_else(|| invalid(NOT_STARTED))? {
            AnyPending::Apart(pending) => pending.finish().map(drop).map_err(Into::into),
            AnyPending::InPlace(pending) => pending.finish().map(drop).map_err(Into::into),
        };
        // SAFETY: the borrow ends with this statement.
        unsafe { exchange.idle_parts() }?.adopted = None;
        outcome
    })
}
