//! Code that goes to the driver as it is: MSL and metallib on Metal, SPIR-V on Vulkan.
//!
//! Nothing tells its parameters, so a launch's arguments are its bindings, in order.

use std::borrow::Cow;

use super::device::Device;
use super::wgsl::Entry;
use crate::{Error, LaunchShape, Result};

/// What the output of a compilation begins with if it is MSL.
pub(super) const MSL_MARK: &str = "// MSL\n";
const METALLIB_MARK: &[u8] = b"MTLB";
const SPIRV_HEADER_WORDS: usize = 5;

pub(super) enum Native {
    Msl(String),
    Metallib(Vec<u8>),
    SpirV(Vec<u32>),
}

impl Native {
    /// `None` if it is none of these.
    pub(super) fn recognise(binary: &[u8]) -> Option<Self> {
        if binary.starts_with(MSL_MARK.as_bytes()) {
            Some(Self::Msl(String::from_utf8_lossy(binary).into_owned()))
        } else if binary.starts_with(METALLIB_MARK) {
            Some(Self::Metallib(binary.to_vec()))
        } else {
            let words = || binary.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word)).collect();
            binary.starts_with(&spirv::MAGIC_NUMBER.to_ne_bytes()).then(|| Self::SpirV(words()))
        }
    }

    /// Fails unless the device takes it.
    pub(super) fn check(&self, device: &Device) -> Result<()> {
        const CALL: &str = "load native code";
        if matches!(self, Self::SpirV(_)) == cfg!(target_vendor = "apple") {
            return Err(Error::unsupported(CALL, "MSL and metallib are for Metal, and SPIR-V is for Vulkan"));
        }
        if let Self::SpirV(words) = self {
            // The driver is given nothing until a kernel is launched.
            let is_whole =
                instructions(words).last().is_some_and(|(op, _)| op == Some(spirv::Op::FunctionEnd));
            return is_whole.then_some(()).ok_or_else(|| Error::failed(CALL, "the SPIR-V is cut off"));
        }
        self.module(device, "", [1; 3]).map(drop)
    }

    /// Metal takes a block's extents with the module.
    pub(super) fn module(
        &self,
        device: &Device,
        entry: &str,
        threads: [u32; 3],
    ) -> Result<wgpu::ShaderModule> {
        let entry = wgpu::PassthroughShaderEntryPoint { name: entry.into(), workgroup_size: threads.into() };
        let mut descriptor = wgpu::ShaderModuleDescriptorPassthrough {
            entry_points: Cow::Owned(vec![entry]),
            ..Default::default()
        };
        match self {
            Self::Msl(text) => descriptor.msl = Some(text.into()),
            Self::Metallib(bytes) => descriptor.metallib = Some(bytes.into()),
            Self::SpirV(words) => descriptor.spirv = Some(words.into()),
        }
        // SAFETY: Metal compiles text itself, and whoever loaded a binary vouches for it.
        device
            .make("load native code", |device| unsafe { device.create_shader_module_passthrough(descriptor) })
    }

    /// On Metal, only making a pipeline shows whether there is such an entry.
    pub(super) fn entry(&self, name: &str) -> Result<Option<(Entry, Option<LaunchShape>)>> {
        let entry = |threads| Entry {
            name: name.to_owned(),
            bindings: Vec::new(),
            threads,
            shared_bytes: 0,
            has_dynamic_shared: false,
        };
        let Self::SpirV(words) = self else {
            return Ok(Some((
                entry([None; 3]),
                Some(LaunchShape { blocks: [1; 3], threads: [1; 3], shared_bytes: 0 }),
            )));
        };
        let id = instructions(words).find_map(|instruction| match instruction {
            (Some(spirv::Op::EntryPoint), &[model, id, ref text @ ..])
                if model == spirv::ExecutionModel::GLCompute as u32 =>
            {
                (bytemuck::cast_slice::<u32, u8>(text).split(|&byte| byte == 0).next()
                    == Some(name.as_bytes()))
                .then_some(id)
            }
            _ => None,
        });
        let Some(id) = id else { return Ok(None) };
        let threads = instructions(words).find_map(|instruction| match instruction {
            (Some(spirv::Op::ExecutionMode), &[of, mode, x, y, z])
                if (of, mode) == (id, spirv::ExecutionMode::LocalSize as u32) =>
            {
                Some([x, y, z])
            }
            _ => None,
        });
        let threads = threads
            .ok_or_else(|| Error::unsupported("find a kernel", "its SPIR-V has no literal LocalSize"))?;
        Ok(Some((entry(threads.map(Some)), None)))
    }
}

/// Each one's operation and operands, as far as they are whole.
fn instructions(words: &[u32]) -> impl Iterator<Item = (Option<spirv::Op>, &[u32])> {
    let mut rest = words.get(SPIRV_HEADER_WORDS..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (first, operands) = rest.split_off(..(*rest.first()? >> 16) as usize)?.split_first()?;
        Some((spirv::Op::from_u32(first & 0xFFFF), operands))
    })
}
