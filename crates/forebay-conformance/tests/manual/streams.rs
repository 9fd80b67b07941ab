//! The README and `streams.md`.

use anyhow::Result;
use forebay::{Address, Device, NativeStream};
use forebay_manual::block;

use crate::on_sim;

#[test]
fn the_readme_copies_between_streams() -> Result<()> {
    block!("readme/forebay.rs");
    assert_eq!(work.download(&y)?, [0.0, 1.0, 2.0, 3.0, 0.0]);
    Ok(())
}

#[test]
fn two_streams_fill_the_halves() -> Result<()> {
    on_sim(&[], |device, a| {
        let (b, n) = (device.stream()?, 4);
        let mut buffer = a.alloc::<f32>(n)?;
        block!("streams/ordering.rs");
        assert_eq!(a.download(&buffer)?, [1.0, 1.0, 2.0, 2.0]);
        Ok(())
    })
}

#[test]
fn foreign_work_gets_the_stream_and_the_addresses() -> Result<()> {
    /// # Safety
    /// Both addresses are of one `f32` on the host, with no work pending.
    unsafe fn launch_axpy(_: NativeStream, x: Address, y: Address) {
        // SAFETY: the caller's promise.
        unsafe { *(y.0 as *mut f32) += 2.0 * *(x.0 as *const f32) };
    }
    let stream = Device::open("host")?.stream()?;
    let (x, mut y) = (stream.upload(&[3.0f32])?, stream.upload(&[1.0f32])?);
    stream.synchronize()?;
    block!("streams/beside-other-code.rs");
    assert_eq!(stream.download(&y)?, [7.0]);
    Ok(())
}
