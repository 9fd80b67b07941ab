//! Queued copies with an end that only the host can take: foreign memory, and parts of words of pinned memory.
//!
//! Addresses are offsets in the buffers of `to` and `from`. The contract of `transfers.rs` covers each method.

use super::memory::{Kind, Place};
use super::operation::Operation;
use crate::cpu::{self, Stores};
use crate::packing::{self, Load};
use crate::{Address, Piece, Result, ShapedCopy};

/// The most scratch that one operation takes.
pub(super) const MOST_PACKED: u64 = 8 << 20;

impl Operation<'_> {
    pub(super) unsafe fn copy_by_host(&mut self, to: &Place, from: &Place, copy: &ShapedCopy) -> Result<()> {
        // SAFETY: the caller's promise. The parts take turns with the scratch, in the stream's order.
        unsafe {
            if to.is_the_hosts() && from.is_the_hosts() {
                self.copy_on_host(to, from, copy.clone());
                return Ok(());
            }
            let packed = self.scratch(Kind::Mapped, copy.bytes().min(MOST_PACKED))?;
            copy.parts(MOST_PACKED).try_for_each(|part| {
                let (gather, scatter) = part.through(Address(0));
                if to.is_the_hosts() {
                    self.copy_shaped(&packed, &from.at(gather.from().0), &gather)
                        .map(|()| self.copy_on_host(to, &packed, scatter))
                } else {
                    self.copy_on_host(&packed, from, gather);
                    self.copy_shaped(&to.at(scatter.to().0), &packed, &scatter)
                }
            })
        }
    }

    pub(super) unsafe fn copy_on_host(&mut self, to: &Place, from: &Place, copy: ShapedCopy) {
        let (to, from) = (to.at(copy.to().0), from.at(copy.from().0));
        // SAFETY: the caller's promise.
        self.on_host(move || unsafe {
            cpu::copy(&copy.moved(to.mapped(), from.mapped()), Stores::for_result(copy.bytes()))
        });
    }

    pub(super) unsafe fn copy_pieces_by_host(
        &mut self,
        to: &Place,
        from: &Place,
        pieces: Vec<Piece>,
    ) -> Result<()> {
        // SAFETY: the caller's promise. The loads take turns with the scratch, in the stream's order.
        unsafe {
            if to.is_the_hosts() && from.is_the_hosts() {
                self.copy_pieces_on_host(to, from, pieces);
                return Ok(());
            }
            let (loads, most) = packing::pack(&pieces, MOST_PACKED);
            let packed = self.scratch(Kind::Mapped, most)?;
            loads.into_iter().try_for_each(|Load { gather, scatter, .. }| {
                if to.is_the_hosts() {
                    self.copy_pieces(&packed, from, gather)
                        .map(|()| self.copy_pieces_on_host(to, &packed, scatter))
                } else {
                    self.copy_pieces_on_host(&packed, from, gather);
                    self.copy_pieces(to, &packed, scatter)
                }
            })
        }
    }

    unsafe fn copy_pieces_on_host(&mut self, to: &Place, from: &Place, mut pieces: Vec<Piece>) {
        let (to, from) = (to.at(0), from.at(0));
        self.on_host(move || {
            for piece in &mut pieces {
                (piece.to, piece.from) = (to.mapped() + piece.to.0, from.mapped() + piece.from.0);
            }
            // SAFETY: the caller's promise.
            unsafe { cpu::copy_pieces(&pieces, Stores::Cached) };
        });
    }
}
