//! Handing a buffer to another process.

#![cfg(unix)]

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use forebay::{Device, Export, Pool, PoolOptions, Space};

const CHILD: &str = "FOREBAY_TEST_IMPORTER";

/// Exports a buffer that is not at the start of its memory to a new process, which shifts its elements.
fn hand_over(device: &str, options: PoolOptions) {
    let device = Device::open(device).unwrap();
    let stream = device.stream().unwrap();
    if std::env::var_os(CHILD).is_some() {
        let mut export = Vec::new();
        std::io::stdin().read_to_end(&mut export).unwrap();
        // SAFETY: the parent keeps the buffer, and does not use it until this process has ended.
        let mut buffer = unsafe { stream.import::<u32>(&Export::from_bytes(&export).unwrap()) }.unwrap();
        assert_eq!(stream.download(&buffer).unwrap(), [1, 2, 3, 4]);
        return stream.copy_within(&mut buffer, 0..3, 1).unwrap();
    }
    let pool = Pool::new(&device, options).unwrap();
    let (_first, mut buffer) =
        (pool.alloc::<u8>(&stream, 999).unwrap(), pool.alloc::<u32>(&stream, 4).unwrap());
    stream.upload_into(&mut buffer, &[1, 2, 3, 4]).unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args([std::thread::current().name().unwrap(), "--exact", "--include-ignored"])
        .env(CHILD, "1")
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(&buffer.export().unwrap().to_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(stream.download(&buffer).unwrap(), [1, 1, 2, 3]);
}

#[test]
fn another_process_writes_a_shared_buffer() {
    let space = Space::Shared { name: format!("forebay-test-{}", std::process::id()), bytes: 1 << 16 };
    hand_over("host", PoolOptions { space, ..Default::default() });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn another_process_writes_a_device_buffer() {
    hand_over("cuda:0", PoolOptions { plain_chunks: true, ..Default::default() });
}
