//! What the environment asks of every pool.

use std::env::var_os;
use std::sync::OnceLock;

use super::{Tracking, start_trace};
use crate::{Error, Result};

pub(crate) fn is_set(variable: &str) -> bool {
    var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}

pub(super) fn tracking() -> Result<Tracking> {
    let value = var_os("FOREBAY_TRACK").unwrap_or_default();
    match value.to_str() {
        Some("" | "0" | "named") => Ok(Tracking::Named),
        Some("1" | "blocks") => Ok(Tracking::Blocks),
        Some("backtraces") => Ok(Tracking::Backtraces),
        _ => Err(Error::invalid(
            "open a device",
            format!("FOREBAY_TRACK is {value:?}, not blocks or backtraces"),
        )),
    }
}

/// Starts the trace that the environment names, once. A request that cannot be met fails every call.
pub(crate) fn apply_environment() -> Result<()> {
    static OUTCOME: OnceLock<Result<()>> = OnceLock::new();
    let apply = || {
        tracking()?;
        let Some(wanted) = var_os("FOREBAY_TRACE").filter(|path| !path.is_empty() && !super::trace::is_on())
        else {
            return Ok(());
        };
        let path = start_trace(&wanted)?;
        if path != wanted {
            super::announce(format_args!(
                "{} exists, so this trace goes to {}",
                wanted.display(),
                path.display()
            ));
        }
        Ok(())
    };
    OUTCOME.get_or_init(apply).clone()
}
