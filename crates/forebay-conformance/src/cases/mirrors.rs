use anyhow::Result;
use forebay::Location::{Device as OnDevice, Host};
use forebay::{Activity, Device, Mirror, Role, Stream};

use super::{buffer_of, ensure_says, ramp};

/// The calls and bytes of the uploads, and of the downloads, that `work` makes.
fn moved(device: &Device, work: impl FnOnce() -> Result<()>) -> Result<[(u64, u64); 2]> {
    device.start_timers()?;
    let (worked, timings) = (work(), device.stop_timers()?);
    let of =
        |name| timings.timer(Activity::Transfer, name).map_or((0, 0), |timer| (timer.calls, timer.bytes));
    worked.map(|()| [of("upload"), of("download")])
}

/// With two sides even where the host could address the device's.
fn pair(stream: &Stream, role: Role, len: usize) -> Result<Mirror<'static, u32>> {
    let host = buffer_of(stream.device().pinned_pool(), stream, &ramp(len))?;
    Ok(Mirror::pair(role, host, stream.alloc_zeroed(len)?, Host)?)
}

cases! {
    fn a_mirror_moves_only_what_is_stale(device: &Device) -> Result<()> {
        let (stream, other) = (device.stream()?, device.stream()?);
        let mut mirror = pair(&stream, Role::Both, 100)?;
        let reads = |mirror: &mut Mirror<'_, u32>, at| (0..2).try_for_each(|_| anyhow::Ok(mirror.read(&stream, at).map(drop)?));
        ensure_eq!(moved(device, || reads(&mut mirror, Host).and(reads(&mut mirror, OnDevice)))?, [(1, 400), (0, 0)]);
        other.fill(&mut mirror.update(&stream, OnDevice, 10..12)?, 7)?;
        other.fill(&mut mirror.update(&stream, OnDevice, 14..15)?, 8)?;
        ensure_eq!(moved(device, || reads(&mut mirror, Host))?, [(0, 0), (1, 20)]);
        ensure_eq!(mirror.read(&stream, Host)?.as_slice()?[9..16], [9, 7, 7, 12, 13, 8, 15]);

        mirror.update(&stream, Host, ..1)?.into_mut_slice()?[0] = 5;
        ensure_says(mirror.update(&stream, OnDevice, ..101), "0..101 of 100")?;
        ensure_eq!(moved(device, || Ok(stream.fill(&mut mirror.overwrite(&stream, OnDevice)?, 3)?))?, [(0, 0); 2]);
        ensure_eq!(mirror.read(&other, Host)?.as_slice()?, [3; 100]);
        Ok(())
    }

    fn mirrors_move_as_one_batch_by_their_roles(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let (mut input, mut output) = (pair(&stream, Role::Input, 1)?, pair(&stream, Role::Output, 10)?);
        let (mut both, mut empty) = (pair(&stream, Role::Both, 100)?, Mirror::<f64>::new(&stream, Role::Both, 0)?);
        let up = moved(device, || Ok(stream.refresh(OnDevice, &mut [&mut input, &mut output, &mut both, &mut empty])?))?;
        ensure_eq!((up, both.stale(), output.stale()), ([(1, 404), (0, 0)], None, Some((OnDevice, 0..10))));
        ensure_eq!(stream.download(&both.read(&stream, OnDevice)?)?, ramp(100));
        for mirror in [&mut input, &mut output, &mut both] {
            stream.fill(&mut mirror.overwrite(&stream, OnDevice)?, 4)?;
        }
        let down = moved(device, || Ok(stream.refresh(Host, &mut [&mut input, &mut output, &mut both, &mut empty])?))?;
        ensure_eq!((down, output.stale()), ([(0, 0), (1, 440)], None));
        ensure_eq!((output.read(&stream, Host)?.as_slice()?, input.read(&stream, Host)?.as_slice()?), (&[4; 10][..], &[4][..]));
        Ok(())
    }

    fn a_mirror_has_one_side_if_the_host_can_address_the_devices(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let mut mirror = Mirror::over(Role::Both, stream.upload(&ramp(50))?);
        ensure_eq!(mirror.read(&stream, Host)?.as_slice()?, ramp(50));
        let is_single = mirror.read(&stream, Host)?.address() == mirror.read(&stream, OnDevice)?.address();
        ensure_eq!(is_single, device.properties().shares_host_memory);
        ensure_says(stream.capture("stale", |stream| mirror.read(stream, Host).map(drop)), "while capturing")
    }
}
