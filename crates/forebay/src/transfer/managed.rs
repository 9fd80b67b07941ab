//! Hints about managed memory. They cover whole pages, so they can reach a small buffer's neighbours.

use crate::memory::Span;
use crate::monitor::Label;
use crate::{Advice, AsView, Error, Location, MemoryKind, Result, Stream};

impl Stream {
    /// Queues moving managed memory, so that its next user takes no page faults.
    pub fn prefetch(&self, memory: &impl AsView, to: Location) -> Result<()> {
        let Some(span) = self.managed("prefetch", memory.view().span)? else { return Ok(()) };
        let (start, bytes) = (span.address(), span.bytes);
        self.forgo_native_graph();
        // SAFETY: the span is managed, and the move is ordered after the last write.
        self.enqueue(Label::other("prefetch", bytes), &[span.read()], move |backend, stream| unsafe {
            backend.prefetch(stream, start, bytes, to)
        })
    }

    /// Gives the driver a hint about managed memory. It holds at once, and stays with the memory when
    /// the buffer is freed, so unset it first or keep such buffers in a pool of their own.
    pub fn set_advice(&self, memory: &impl AsView, advice: Advice) -> Result<()> {
        self.advise(memory.view().span, advice, true)
    }

    /// Withdraws a hint.
    pub fn unset_advice(&self, memory: &impl AsView, advice: Advice) -> Result<()> {
        self.advise(memory.view().span, advice, false)
    }

    fn advise(&self, span: Span<'_>, advice: Advice, set: bool) -> Result<()> {
        let Some(span) = self.managed("advise", span)? else { return Ok(()) };
        // SAFETY: the span is managed.
        self.driver().call(format_args!("advise {advice:?}"), |backend| unsafe {
            backend.advise(span.address(), span.bytes, advice, set)
        })
    }

    /// `None` if there is nothing to do.
    fn managed<'a>(&self, operation: &'static str, span: Span<'a>) -> Result<Option<Span<'a>>> {
        let Some(home) = span.block.home() else { return Ok(None) };
        self.driver().require_same(operation, &home.timeline.driver)?;
        if home.kind != MemoryKind::Managed {
            return Err(Error::invalid(operation, format!("the memory is {:?}, not managed", home.kind)));
        }
        Ok((span.bytes > 0).then_some(span))
    }
}
