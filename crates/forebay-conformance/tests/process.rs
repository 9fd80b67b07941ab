//! Exit, fork and the environment, each in a process of its own, on the best device present.

#![cfg(unix)]

use std::process::Command;
use std::sync::Mutex;

use forebay::{Barrier, Buffer, Device, Error, Stream};
use forebay_conformance::sim::{Sim, SimOptions};

/// Runs `body` in `times` new processes, each of which must succeed.
fn in_processes(times: usize, device: Option<&str>, body: fn()) {
    const MARK: &str = "FOREBAY_TEST_CHILD";
    if std::env::var_os(MARK).is_some() {
        return body();
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([&test, "--exact"]).env(MARK, "1").envs(device.map(|name| ("FOREBAY_DEVICE", name)));
    for batch in Vec::from_iter(0..times).chunks(10) {
        let children: Vec<_> =
            batch.iter().map(|_| command.stdout(std::process::Stdio::piped()).spawn().unwrap()).collect();
        for output in children.into_iter().map(|child| child.wait_with_output().unwrap()) {
            let text = String::from_utf8_lossy(&output.stdout);
            assert!(output.status.success() && text.contains("1 passed"), "{}: {text}", output.status);
        }
    }
}

#[test]
fn a_process_exits_cleanly_with_live_pools() {
    static HELD: Mutex<Option<(Stream, Buffer<u8>, forebay::Event)>> = Mutex::new(None);
    // It is registered first, so it runs after the driver's own handlers, as a static destructor would.
    extern "C" fn drop_at_exit() {
        let (stream, _buffer, _event) = HELD.lock().unwrap().take().unwrap();
        assert!(matches!(stream.synchronize(), Err(Error::Forbidden { barrier: Barrier::Exiting, .. })));
    }
    in_processes(100, None, || {
        // SAFETY: the handler is an ordinary function.
        unsafe { libc::atexit(drop_at_exit) };
        let stream = Device::best().unwrap().stream().unwrap();
        let (buffer, event) = (stream.alloc_zeroed(8 << 20).unwrap(), stream.record().unwrap());
        *HELD.lock().unwrap() = Some((stream, buffer, event));
    });
}

/// Runs `check` on `held` in a forked child, and returns `held` to the parent.
fn in_forked_child<T>(held: T, check: impl FnOnce(T) -> bool) -> T {
    // SAFETY: this process runs one test, and the child leaves without running exit handlers.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(i32::from(!check(held)));
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    }
    held
}

#[test]
fn a_forked_child_drops_what_it_inherits_and_cannot_allocate() {
    in_processes(1, None, || {
        let sim = Sim::new(SimOptions::default());
        for device in [Device::best().unwrap(), sim.device()] {
            let stream = device.stream().unwrap();
            let (buffer, event) = (stream.upload(&[7u8; 1000]).unwrap(), stream.record().unwrap());
            drop(stream.alloc::<u8>(1000).unwrap());
            let calls = sim.calls().len();
            let (stream, buffer, ..) = in_forked_child((stream, buffer, event, device), |held| {
                let is_refused = |error: Option<Error>| {
                    matches!(error, Some(Error::Forbidden { barrier: Barrier::Forked, .. }))
                };
                let refused =
                    is_refused(held.0.alloc::<u8>(1000).err()) && is_refused(held.0.download(&held.1).err());
                drop(held);
                let own = Device::open("host").unwrap().stream().unwrap();
                refused
                    && sim.calls().len() == calls
                    && own.download(&own.upload(&[1u8; 9]).unwrap()).unwrap() == [1; 9]
            });
            assert_eq!(stream.download(&buffer).unwrap(), [7; 1000]);
        }
    });
}

#[test]
fn the_environment_overrides_the_choice_of_device() {
    in_processes(1, Some("host"), || {
        let choice = Device::choose().unwrap();
        assert!(choice.device == Device::open("host").unwrap() && choice.passed_over.is_empty());
    });
}

#[test]
fn an_override_that_cannot_be_opened_does_not_fall_back() {
    in_processes(1, Some("cuda:99"), || {
        let message = Device::best().unwrap_err().to_string();
        assert!(message.contains("FOREBAY_DEVICE") && message.contains("cuda:99"), "{message}");
    });
}
