//! Binding a launch's arguments.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::command::Command;
use super::kernel::{Bound, Code};
use super::memory::{Kind, Place, WORD};
use super::modules::UserKernel;
use super::operation::Operation;
use super::wgsl::{Access, Binding, Role};
use crate::{Error, Kernels, LaunchShape, Memory, Parameters, Passing, Result};

/// An argument's bytes, and its memory if it is any.
type Argument<'a> = (&'a [u8], Option<Memory>);

/// Scratch, and the memory that it is to be copied back to.
type Returns = Vec<(Place, Place, u64)>;

fn refusal(problem: String) -> Error {
    Error::failed("the kernel", problem)
}

fn native_binding(place: usize, (_, memory): &Argument<'_>) -> Binding {
    let access = memory.map_or(Access::Uniform, |memory| {
        if memory.passing == Passing::Read { Access::Read } else { Access::Written }
    });
    Binding {
        name: format!("argument {}", place + 1),
        index: place as u32,
        role: Role::Argument(place),
        access,
        bytes: 0,
    }
}

impl Operation<'_> {
    /// # Safety
    /// As [`Kernels::launch`](crate::Kernels::launch).
    pub(super) unsafe fn launch_with(
        &mut self,
        user: &UserKernel,
        shape: &LaunchShape,
        parameters: &Parameters,
    ) -> Result<()> {
        let (entry, arguments) =
            (&user.kernel.entry, SmallVec::<Argument<'_>, 12>::from_iter(parameters.passed()));
        if parameters.unpassed().iter().any(|memory| memory.passing == Passing::Indirect && memory.bytes > 0)
        {
            return Err(Error::unsupported(
                "the kernel",
                "it cannot follow addresses, because this device has no pointers",
            ));
        } else if entry
            .threads
            .iter()
            .zip(shape.threads)
            .any(|(fixed, threads)| fixed.is_some_and(|fixed| fixed != threads))
        {
            let fixed = entry
                .threads
                .map(|fixed| fixed.map_or("any".to_owned(), |threads| threads.to_string()))
                .join(", ");
            return Err(refusal(format!(
                "a block is {:?}, and its workgroup size is [{fixed}]",
                shape.threads
            )));
        } else if shape.blocks[0].checked_mul(shape.threads[0]).is_none() {
            return Err(refusal("a launch has fewer than 2³² threads along an axis".to_owned()));
        }
        let bindings = match user.kernel.code {
            Code::Native(_) => arguments
                .iter()
                .enumerate()
                .map(|(place, argument)| native_binding(place, argument))
                .collect(),
            _ => Cow::from(&entry.bindings),
        };
        let mut returns = Returns::new();
        self.launch(&user.kernel, &bindings, shape, |operation, binding| {
            let name = &binding.name;
            let argument = match binding.role {
                Role::Argument(place) => arguments.get(place).ok_or_else(|| {
                    refusal(format!(
                        "`{name}` is its parameter {}, and it was given {}",
                        place + 1,
                        arguments.len()
                    ))
                })?,
                Role::Log => (arguments
                    .iter()
                    .find(|(_, memory)| memory.is_some_and(|memory| memory.passing == Passing::Log)))
                .ok_or_else(|| refusal("it calls `fb_report`, and was given no error log".to_owned()))?,
                _ => return Ok(user.constant(operation.gpu, name)),
            };
            // SAFETY: the caller's promise.
            unsafe { operation.bind(binding, argument, &mut returns) }
        })?;
        // SAFETY: the caller's promise.
        returns.iter().try_for_each(|(copy, home, bytes)| unsafe { self.copy(home, copy, *bytes) })
    }

    unsafe fn bind(
        &mut self,
        binding: &Binding,
        argument: &Argument<'_>,
        returns: &mut Returns,
    ) -> Result<Bound> {
        let Binding { name, access, bytes: wanted, .. } = binding;
        match (access, *argument) {
            (Access::Uniform, (value, None)) => {
                // WGSL's smallest integer is a word.
                let given = value.len() as u64;
                if ![given, given.next_multiple_of(WORD), 0].contains(wanted) {
                    return Err(refusal(format!(
                        "`{name}` has {wanted} bytes, and its argument has {given}"
                    )));
                }
                self.value(value)
            }
            (Access::Uniform, _) => {
                Err(refusal(format!("`{name}` is a value, and its argument is a buffer")))
            }
            (_, (_, None)) => Err(refusal(format!("`{name}` is a buffer, and its argument is a value"))),
            (Access::Written, (_, Some(Memory { passing: Passing::Read, .. }))) => {
                Err(refusal(format!("it writes `{name}`, whose argument is not `&mut`")))
            }
            // SAFETY: the caller's promise.
            (_, (_, Some(memory))) => unsafe { self.bind_memory(binding, memory, returns) },
        }
    }

    /// What cannot be bound where it lies is copied for the launch.
    unsafe fn bind_memory(
        &mut self,
        binding: &Binding,
        Memory { start, bytes, .. }: Memory,
        returns: &mut Returns,
    ) -> Result<Bound> {
        let (most, is_written) = (self.gpu.largest_argument(), binding.access == Access::Written);
        let (least, words) = (binding.bytes.next_multiple_of(WORD).max(WORD), bytes.next_multiple_of(WORD));
        if words > most {
            return Err(refusal(format!(
                "`{}` is given {bytes} bytes, and a binding of this device has at most {most}",
                binding.name
            )));
        } else if words < least && bytes > 0 && binding.role != Role::Log {
            return Err(refusal(format!(
                "`{}` has at least {least} bytes, and its argument has {bytes}",
                binding.name
            )));
        }
        let home = self.gpu.place(start);
        // A kernel writes whole words, which must not reach the bytes behind its argument.
        let is_whole = words >= least && (words == bytes || !is_written);
        if is_whole && !home.is_foreign() && home.offset.is_multiple_of(self.binding_alignment()) {
            return Ok(Bound { place: home, bytes: words });
        }
        // No binding is empty, and a log may have room for no entry.
        let copy = Bound { place: self.scratch(Kind::Device, words.max(least))?, bytes: words.max(least) };
        if copy.bytes > bytes {
            let whole = bytes / WORD * WORD;
            self.push(Command::Clear { to: copy.place.plus(whole), bytes: copy.bytes - whole });
        }
        if bytes > 0 {
            // SAFETY: the caller's promise.
            unsafe { self.copy(&copy.place, &home, bytes) }?;
            returns.extend(is_written.then(|| (copy.place.clone(), home, bytes)));
        }
        Ok(copy)
    }
}
