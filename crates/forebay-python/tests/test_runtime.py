import os
import subprocess
import sys
import threading
import time

import forebay
import numpy as np
import pytest


def run(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)


def test_it_imports_neither_library_and_exits_cleanly_with_live_buffers():
    done = run(
        "import forebay, sys, numpy\n"
        "kept = numpy.from_dlpack(forebay.Device('host').zeros(9)), forebay.Device().zeros(9)\n"
        "print(forebay.torch.install.__name__, {'torch', 'cupy'} & set(sys.modules))"
    )
    assert (done.returncode, done.stdout) == (0, "install set()\n"), done.stderr


def test_devices_are_found_by_name(host):
    assert forebay.Device("HOST") == host == host.stream().device and host.name in forebay.devices()
    assert forebay.Device().name in forebay.devices()
    free, total = host.memory_info()
    assert 0 < free <= total
    with pytest.raises(ValueError, match='no device named "gpu"'):
        forebay.Device("gpu")
    with pytest.raises(forebay.Error, match="cuda:99 is not available"):
        forebay.Device("cuda:99")


def test_a_pool_counts_limits_and_trims(device):
    pool = forebay.Pool(device, name="mine", limit=8 << 20)
    first = device.stream(pool=pool).empty(6 << 20, "u1")
    with pytest.raises(MemoryError, match=r'pool "mine" has 6\.0 MiB live'):
        device.empty(4 << 20, "u1", pool=pool)
    with pytest.raises(ValueError, match="are live"):
        pool.limit = 1
    del first
    device.zeros(4 << 20, "u1", pool=pool)
    stats = pool.stats()
    assert (stats.allocations, stats.failures, stats.live_bytes, stats.peak_live_bytes) == (2, 1, 0, 6 << 20)
    assert pool.trim() == stats.reserved_bytes > 0 == pool.stats().reserved_bytes
    with pytest.raises(ValueError, match='the space is "disk"'):
        forebay.Pool(device, space="disk")


def test_streams_order_their_uses_of_a_buffer_and_time_them(device):
    first, second = device.stream(), device.stream(priority="high")
    start = first.record(timed=True)
    buffers = [first.upload(np.arange(4_000_000)), *(second.empty(4_000_000, int) for _ in range(6))]
    for index in range(6):
        forebay.copy(buffers[index + 1], buffers[index], stream=[first, second][index % 2])
    first.wait(second.record())
    end = first.record(timed=True)
    assert buffers[-1].numpy()[-1] == 3_999_999 and end.elapsed_since(start) > 0
    first.synchronize(timeout=30)
    assert end.is_complete() and first.is_idle()
    with pytest.raises(ValueError, match="timeout"):
        end.synchronize(-1)


def test_other_threads_run_during_a_long_copy(device):
    array, ticks, done = np.ones((3000, 3000)).T, [], threading.Event()

    def tick():
        while not done.is_set():
            ticks.append(None)
            time.sleep(0)

    # With so long an interval, the other thread runs only if this one lets go of the lock.
    interval, thread = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(100)
    try:
        thread.start()
        before = len(ticks)
        for _ in range(5):
            device.upload(array)
        assert len(ticks) > before
    finally:
        done.set()
        sys.setswitchinterval(interval)
        thread.join()


def test_threads_share_a_device(device):
    wrong = []

    def work(value):
        array = np.full(50_000 * value, value)
        wrong.extend(value for _ in range(50) if not (device.upload(array).numpy() == value).all())

    threads = [threading.Thread(target=work, args=[value]) for value in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == []


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_child_drops_what_it_inherits_and_opens_the_host_afresh(host):
    inherited = host.upload(np.arange(3))
    if (child := os.fork()) == 0:
        try:
            with pytest.raises(forebay.Error, match="fork"):
                inherited.numpy()
            del inherited
            os._exit(int(forebay.Device("host").upload([7]).numpy()[0]))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert inherited.numpy().tolist() == [0, 1, 2]
