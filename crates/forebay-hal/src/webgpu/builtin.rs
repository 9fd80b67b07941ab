//! The built-in kernels in WGSL. It has no templates, so each variant is its own text with a few constants in front.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::Mutex;

use super::WebGpu;
use super::command::Dispatch;
use super::kernel::{Bound, Code, Kernel};
use super::operation::Operation;
use super::wgsl::{Role, Wgsl, with_prelude};
use crate::builtin::{self, ShapedKernel};
use crate::{Error, Result, Unit};

const SHAPED: &str = include_str!("../../kernels/wgsl/shaped.wgsl");
const FLAT: &str = include_str!("../../kernels/wgsl/flat.wgsl");
const WHOLE_WORDS: &str = include_str!("../../kernels/wgsl/whole_words.wgsl");
const PART_WORDS: &str = include_str!("../../kernels/wgsl/part_words.wgsl");
/// As in `flat.wgsl`.
pub(super) const BYTES_OF_BLOCK: u64 = 8 * 4 * 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Builtin {
    Shaped(ShapedKernel),
    CopyPieces,
    Fill,
    CountDifferences,
    Nothing,
}

#[derive(Default)]
pub(super) struct Builtins(Mutex<Vec<(Builtin, Arc<Kernel>)>>);

fn shaped_text(kernel: ShapedKernel) -> String {
    let (unit, (inner, across)) = (kernel.unit(), kernel.fixed_tile().unwrap_or((1, 1)));
    let (written, read) = (unit.written(), unit.read());
    let [unit_type, read_type] = [written, read].map(|bytes| match bytes {
        16 => "vec4u",
        8 => "vec2u",
        _ => "u32",
    });
    let convert = match unit {
        Unit::Bytes(_) => "",
        Unit::Widen => "widen",
        Unit::Narrow => "narrow",
    };
    format!(
        "alias Unit = {unit_type}; alias ReadUnit = {read_type}; const WRITTEN = {written}u; const READ = {read}u;
         const FIXED_INNER = {inner}u; const FIXED_ACROSS = {across}u; const HELD_UNITS = {}u;
         fn convert(unit: ReadUnit) -> Unit {{ return {convert}(unit); }}
         {SHAPED}{}",
        kernel.held_units(),
        if written < 4 { PART_WORDS } else { WHOLE_WORDS },
    )
}

impl Builtin {
    /// Its module, and its entry point's name.
    fn parse(self) -> Result<(Wgsl, &'static str)> {
        let flat = || format!("const WRITTEN = 1u;{FLAT}{PART_WORDS}");
        let (text, entry) = match self {
            Self::Shaped(kernel) => {
                (shaped_text(kernel), if kernel.is_tiled() { "tiled" } else { "strided" })
            }
            Self::CopyPieces => (flat(), "copy_pieces"),
            Self::Fill => (flat(), "fill"),
            Self::CountDifferences => (flat(), "count_differences"),
            Self::Nothing => ("@compute @workgroup_size(256) fn nothing() {}".to_owned(), "nothing"),
        };
        let wgsl = Wgsl::parse("builtin.wgsl", &with_prelude(&text));
        Ok((wgsl.map_err(|log| Error::failed("compile a built-in kernel", log))?, entry))
    }
}

impl WebGpu {
    /// The first call for each compiles it.
    fn builtin(&self, wanted: Builtin) -> Result<Arc<Kernel>> {
        let mut known = self.builtins.0.lock();
        if let Some((_, kernel)) = known.iter().find(|(builtin, _)| *builtin == wanted) {
            return Ok(Arc::clone(kernel));
        }
        let (Wgsl { module, entries, .. }, name) = wanted.parse()?;
        let descriptor = wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Naga(Cow::Owned(module)),
        };
        // SAFETY: the kernels keep within their bindings, divide by no zero, and their loops end.
        let module = self.queue.device.make("compile a built-in kernel", |device| unsafe {
            device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked())
        })?;
        let entry = entries.into_iter().find(|entry| entry.name == name).expect("the text has it");
        let kernel = Arc::new(Kernel::new(Code::Builtin(module), entry));
        known.push((wanted, Arc::clone(&kernel)));
        Ok(kernel)
    }

    pub(super) fn empty_dispatch(&self) -> Result<Dispatch> {
        let device = &self.queue.device;
        self.builtin(Builtin::Nothing)?.pipeline(device, &builtin::shape(1), &[])?.dispatch(
            device,
            &[],
            [1; 3],
        )
    }
}

impl Operation<'_> {
    /// Every built-in kernel takes its destination, its source and what describes the work.
    pub(super) fn run_builtin(&mut self, builtin: Builtin, blocks: u32, arguments: [Bound; 3]) -> Result<()> {
        let kernel = self.gpu.builtin(builtin)?;
        self.launch(&kernel, &kernel.entry.bindings, &builtin::shape(blocks), |_, binding| {
            match binding.role {
                Role::Argument(place) => Ok(arguments[place].clone()),
                _ => unreachable!("built-in kernels have only arguments"),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use wgpu::naga::back::{msl, pipeline_constants};
    use wgpu::naga::valid::{Capabilities, ValidationFlags, Validator};

    use super::*;

    #[test]
    fn every_built_in_kernel_translates_to_msl_with_no_optional_feature() {
        let others = [Builtin::CopyPieces, Builtin::Fill, Builtin::CountDifferences, Builtin::Nothing];
        for builtin in ShapedKernel::all().map(Builtin::Shaped).chain(others) {
            let (Wgsl { module, entries, .. }, name) =
                builtin.parse().unwrap_or_else(|error| panic!("{error}"));
            let info =
                Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module).unwrap();
            let entry = (wgpu::naga::ShaderStage::Compute, name);
            let (module, info) =
                pipeline_constants::process_overrides(&module, &info, Some(entry), &Default::default())
                    .unwrap();
            let options = msl::Options { lang_version: (2, 0), ..Default::default() };
            let only =
                msl::PipelineOptions { entry_point: Some((entry.0, name.to_owned())), ..Default::default() };
            let (text, translation) = msl::write_string(&module, &info, &options, &only).unwrap();
            let translated = translation.entry_point_names[0].as_ref().unwrap();
            assert!(
                text.contains(&format!("kernel void {translated}(")) && !text.contains("double"),
                "{builtin:?}: {text}"
            );
            assert!(entries.iter().all(|entry| entry.shared_bytes <= 32 << 10), "{builtin:?}");
        }
    }
}
