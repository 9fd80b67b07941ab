//! OpenMP's device numbers and resources, and the pool that serves a memory space.

use std::ffi::{CStr, CString, c_int};
use std::sync::OnceLock;

use crate::Result;
use crate::device_info::forebay_device_info;
use crate::forebay::Forebay;
use crate::libomp::{DEFAULT_SPACE, Handle, LLVM_HOST_SPACE, LLVM_SHARED_SPACE};

const POOL_NAMES: [&CStr; 3] = [c"default", c"managed", c"pinned"];

pub(crate) struct Device {
    name: CString,
    info: forebay_device_info,
    /// In the order of [`POOL_NAMES`].
    pools: [OnceLock<Result<usize>>; 3],
}

fn name_of(info: &forebay_device_info) -> CString {
    // SAFETY: libforebay ends every name with a zero.
    unsafe { CStr::from_ptr(info.name.as_ptr()) }.to_owned()
}

/// Those of the chosen device's back end, by their numbers there.
pub(crate) fn all() -> Result<&'static [Device]> {
    static ALL: OnceLock<Result<Vec<Device>>> = OnceLock::new();
    let back_end =
        |info: &forebay_device_info| name_of(info).into_bytes().into_iter().take_while(|&byte| byte != b':');
    let find = || {
        let (chosen, all) = Forebay::get()?.chosen_and_all()?;
        let alike = all.into_iter().filter(|info| back_end(info).eq(back_end(&chosen)));
        Ok(alike.map(|info| Device { name: name_of(&info), info, pools: Default::default() }).collect())
    };
    ALL.get_or_init(find).as_deref().map_err(String::clone)
}

fn numbered(number: c_int) -> Result<&'static Device> {
    let all = all()?;
    let device = usize::try_from(number).ok().and_then(|number| all.get(number));
    match device.ok_or_else(|| {
        format!("there is no device {number}; the numbers go up to {}", all.len() as isize - 1)
    })? {
        device if device.info.has_pointers => Ok(device),
        device => Err(format!("{:?} has no pointers, so OpenMP cannot have its memory", device.name)),
    }
}

/// One device's part in a memory space. libomp does not store whether the host has access, so each id does.
pub(crate) struct Resource {
    device: &'static Device,
    has_host_access: bool,
}

impl Resource {
    /// The ids of the space that `devices` can all address.
    pub(crate) fn list(devices: &[c_int], has_host_access: bool, base_space: Handle) -> Result<Vec<c_int>> {
        if !matches!(base_space, 1..=4 | DEFAULT_SPACE..=102) {
            return Err(format!("{base_space} is no predefined memory space"));
        }
        let has_host_access = has_host_access || [LLVM_HOST_SPACE, LLVM_SHARED_SPACE].contains(&base_space);
        let id = |&number: &c_int| numbered(number).map(|_| 2 * number + c_int::from(has_host_access));
        let mut ids = devices.iter().map(id).collect::<Result<Vec<_>>>()?;
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    /// libomp does not check the indices of a sub-space, so an id can be anything.
    fn with_id(id: c_int) -> Result<Self> {
        let device =
            numbered(id >> 1).map_err(|_| "a sub-space names a resource that its parent does not have")?;
        Ok(Self { device, has_host_access: id & 1 == 1 })
    }
}

/// Where a space's memory comes from.
pub(crate) struct Source {
    pub(crate) pool: usize,
    pub(crate) is_on_host: bool,
}

impl Source {
    /// Memory for one device alone is its own. What others must address too is managed, or else pinned.
    pub(crate) fn of(ids: &[c_int], wants_pinned: bool) -> Result<Self> {
        let (mut is_shared, mut can_be_managed) = (ids.iter().any(|&id| id != ids[0]), !wants_pinned);
        for &id in ids {
            let Resource { device, has_host_access } = Resource::with_id(id)?;
            is_shared |= has_host_access;
            can_be_managed &= device.info.has_managed_memory;
        }
        let home = Resource::with_id(*ids.first().ok_or("a memory space has no resources")?)?.device;
        let index = match is_shared && !home.info.shares_host_memory {
            false => 0,
            true if can_be_managed => 1,
            true => 2,
        };
        let pool =
            home.pools[index].get_or_init(|| Forebay::get()?.pool(&home.name, POOL_NAMES[index])).clone()?;
        Ok(Self { pool, is_on_host: is_shared || home.info.shares_host_memory })
    }
}
