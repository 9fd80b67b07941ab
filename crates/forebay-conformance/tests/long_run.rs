//! The memory of a process that keeps working, on the best device present. A second test here would disturb it.

#![cfg(unix)]

use forebay::Device;

fn peak_resident_bytes() -> i64 {
    // SAFETY: zeros are a valid record, and the call fills it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_SELF, &mut usage), 0);
        usage
    };
    usage.ru_maxrss * if cfg!(target_vendor = "apple") { 1 } else { 1024 }
}

#[test]
fn resident_memory_stays_flat_over_a_hundred_thousand_operations() {
    let stream = Device::best().unwrap().stream().unwrap();
    let mut copy = stream.alloc::<u32>(16).unwrap();
    let mut peak_after = |operations: u32| {
        for round in 0..operations / 4 {
            let mut source = stream.upload(&[round; 16]).unwrap();
            stream.fill(&mut source.slice_mut(8..).unwrap(), round + 1).unwrap();
            stream.copy(&mut copy, &source).unwrap();
            assert_eq!(stream.download(&copy).unwrap()[7..9], [round, round + 1]);
        }
        peak_resident_bytes()
    };
    let (warm, late) = (peak_after(20_000), peak_after(100_000));
    assert!(late - warm < 2 << 20, "it grew from {warm} to {late} bytes");
}
