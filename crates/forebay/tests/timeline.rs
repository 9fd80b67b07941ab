//! The timers' timeline as a file.

use std::time::Duration;

#[test]
fn the_timeline_is_a_chrome_trace_whose_times_are_the_works() {
    let device = forebay::Device::open("host").unwrap();
    let (stream, name) = (device.stream().unwrap(), "a \"quoted\"\nname");
    device.start_timers().unwrap();
    // The second begins after the anchor's life, and the third is measured from it.
    for milliseconds in [1100, 20, 20] {
        let sleep = move |_, ()| std::thread::sleep(Duration::from_millis(milliseconds));
        stream.step("step", || stream.run(name, 1, (), sleep)).unwrap();
    }
    let mut file = Vec::new();
    device.stop_timers().unwrap().write_timeline(&mut file).unwrap();
    let trace: serde_json::Value = serde_json::from_slice(&file).unwrap();
    let times = |name: &str| -> Vec<[f64; 2]> {
        let events = trace["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["name"] == name && event["ph"] == "X");
        events.map(|event| ["ts", "dur"].map(|field| event[field].as_f64().unwrap())).collect()
    };
    let (kernels, steps) = (times(name), times("step"));
    assert!(kernels.len() == 3 && kernels[0][1] >= 1_100_000.0 && kernels[2][1] >= 20_000.0, "{kernels:?}");
    assert!(kernels.windows(2).all(|pair| pair[0][0] + pair[0][1] <= pair[1][0]), "{kernels:?}");
    assert!(
        steps.iter().zip(&kernels).all(|(step, kernel)| step[0] <= kernel[0] && step[1] >= kernel[1]),
        "{steps:?}"
    );
}
