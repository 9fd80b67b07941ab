//! Checking WGSL, and learning from it what each entry point must be given.

use wgpu::naga::valid::{Capabilities, GlobalUse, ValidationFlags, Validator};
use wgpu::naga::{self, AddressSpace, StorageAccess};

const PRELUDE: &str = include_str!("../../kernels/forebay_kernel.wgsl");
pub(super) const THREAD_OVERRIDES: [&str; 3] = ["fb_threads_x", "fb_threads_y", "fb_threads_z"];
pub(super) const SHARED_OVERRIDE: &str = "fb_shared_words";

pub(super) fn with_prelude(text: &str) -> String {
    format!("{text}\n{PRELUDE}")
}

/// Where a binding's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// `@group(0)`: the launch's argument at this place.
    Argument(usize),
    /// `@group(1)`: the module's constant of this binding's name.
    Constant,
    Grid,
    Log,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Access {
    Uniform,
    Read,
    Written,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Binding {
    pub(super) name: String,
    /// In the one group that the driver sees.
    pub(super) index: u32,
    pub(super) role: Role,
    pub(super) access: Access,
    /// Of its type, with one element for an array of any length. Zero if it is not known.
    pub(super) bytes: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) bindings: Vec<Binding>,
    /// Along each axis, unless the launch says.
    pub(super) threads: [Option<u32>; 3],
    pub(super) shared_bytes: u32,
    pub(super) has_dynamic_shared: bool,
}

impl Entry {
    /// Whether it finds its place through the prelude, so that its grid can be split.
    pub(super) fn follows_grid(&self) -> bool {
        self.bindings.iter().any(|binding| binding.role == Role::Grid)
    }
}

pub(super) struct Wgsl {
    /// Its variables are renumbered into one group, and all its storage is writable: wgpu refuses a buffer that is
    /// bound both ways, and any two blocks may share a chunk.
    pub(super) module: naga::Module,
    pub(super) entries: Vec<Entry>,
    pub(super) constants: Vec<Binding>,
}

impl Wgsl {
    /// `text` has the prelude. An error is a message that calls it `name`.
    pub(super) fn parse(name: &str, text: &str) -> Result<Self, String> {
        let mut module =
            naga::front::wgsl::parse_str(text).map_err(|error| error.emit_to_string_with_path(text, name))?;
        let info = Validator::new(ValidationFlags::all(), Capabilities::all())
            .validate(&module)
            .map_err(|error| error.emit_to_string_with_path(text, name))?;
        let refuse = |span: naga::Span, problem: &str| {
            format!("{name}:{}: {problem}", span.location(text).line_number)
        };

        let mut bindings = Vec::new();
        for (handle, variable) in module.global_variables.iter() {
            let span = module.global_variables.get_span(handle);
            let Some(place) = &variable.binding else {
                if variable.space == AddressSpace::Immediate {
                    return Err(refuse(span, "pass a value as a `var<uniform>` of group 0"));
                }
                continue;
            };
            let (name, inner) = (variable.name.clone().unwrap_or_default(), &module.types[variable.ty].inner);
            let role = match (place.group, &*name) {
                (0, _) => Role::Argument(place.binding as usize),
                (1, _) if !inner.is_dynamically_sized(&module.types) => Role::Constant,
                (2, "fb_grid") => Role::Grid,
                (2, "fb_log") => Role::Log,
                _ => {
                    return Err(refuse(
                        span,
                        "group 0 is for arguments, and group 1 for constants of a fixed size",
                    ));
                }
            };
            let access = match variable.space {
                AddressSpace::Uniform => Access::Uniform,
                AddressSpace::Storage { .. } => Access::Read,
                _ => return Err(refuse(span, "only buffers and values can be bound")),
            };
            let bytes = inner.size(module.to_ctx()).into();
            bindings.push((handle, Binding { name, index: handle.index() as u32, role, access, bytes }));
        }

        let mut entries = Vec::new();
        let kernels = module
            .entry_points
            .iter()
            .enumerate()
            .filter(|(_, point)| point.stage == naga::ShaderStage::Compute);
        for (index, point) in kernels {
            let uses = info.get_entry_point(index);
            let used =
                bindings.iter().filter(|(handle, _)| !uses[*handle].is_empty()).map(|(handle, binding)| {
                    let is_written = uses[*handle].intersects(GlobalUse::WRITE | GlobalUse::ATOMIC);
                    Binding {
                        access: if is_written { Access::Written } else { binding.access },
                        ..binding.clone()
                    }
                });
            let shared = module.global_variables.iter().filter(|(handle, variable)| {
                variable.space == AddressSpace::WorkGroup && !uses[*handle].is_empty()
            });
            let (dynamic, fixed): (Vec<_>, Vec<_>) =
                shared.map(|(_, variable)| &module.types[variable.ty].inner).partition(|inner| {
                    matches!(inner, naga::TypeInner::Array { size: naga::ArraySize::Pending(_), .. })
                });
            entries.push(Entry {
                name: point.name.clone(),
                bindings: used.collect(),
                threads: threads_of(&module, point).ok_or_else(|| {
                    format!("{name}: each workgroup size of {:?} must be a constant, or that axis's of {THREAD_OVERRIDES:?}", point.name)
                })?,
                shared_bytes: fixed.iter().map(|inner| inner.size(module.to_ctx()).next_multiple_of(16)).fold(0, u32::saturating_add),
                has_dynamic_shared: !dynamic.is_empty(),
            });
        }

        for (handle, binding) in &bindings {
            let variable = &mut module.global_variables[*handle];
            variable.binding = Some(naga::ResourceBinding { group: 0, binding: binding.index });
            if let AddressSpace::Storage { access } = &mut variable.space {
                *access |= StorageAccess::STORE;
            }
        }
        let constants =
            bindings.into_iter().map(|(_, binding)| binding).filter(|binding| binding.role == Role::Constant);
        Ok(Self { module, entries, constants: constants.collect() })
    }
}

/// `None` if a size is some other override.
fn threads_of(module: &naga::Module, point: &naga::EntryPoint) -> Option<[Option<u32>; 3]> {
    let mut threads = point.workgroup_size.map(Some);
    for (axis, size) in point.workgroup_size_overrides.unwrap_or_default().into_iter().enumerate() {
        threads[axis] = match size.map(|size| &module.global_expressions[size]) {
            None => continue,
            Some(&naga::Expression::Override(size))
                if module.overrides[size].name.as_deref() == Some(THREAD_OVERRIDES[axis]) =>
            {
                None
            }
            Some(_) => return None,
        };
    }
    Some(threads)
}
