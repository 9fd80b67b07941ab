import csv
import ctypes
import inspect
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import forebay
import numpy as np
import pytest


def test_a_report_and_a_trace_have_the_buffers_names(device, tmp_path):
    pool, path = forebay.Pool(device, name="mine"), forebay.start_trace(tmp_path / "run.csv")
    pool.track("blocks")
    named = device.zeros(100, np.uint8, pool=pool)
    named.name = "a, b"
    unnamed = device.zeros(200, np.uint8, pool=pool)
    report = pool.report()
    del named
    forebay.stop_trace()
    del unnamed

    assert report.holders == [dict(name="a, b", blocks=1, live_bytes=100, peak_bytes=100, reserved_bytes=256)]
    assert [(block["name"], block["nbytes"]) for block in report.blocks] == [("", 200), ("a, b", 100)]
    assert '"a, b"' in str(report) and "mine" in [report.name for report in forebay.report()]
    rows = [row for row in csv.DictReader(path.read_text().splitlines()) if row["Pool"].endswith("/mine")]
    assert [(row["Action"], row["Size"], row["Name"]) for row in rows] == [
        ("allocate", "100", "a, b"),
        ("allocate", "200", ""),
        ("free", "100", "a, b"),
    ]


def test_check_mode_finds_a_write_after_free(host):
    pool = forebay.Pool(host, check=True)
    buffer = host.zeros(100, np.uint8, pool=pool)
    address = pool.report().blocks[0]["address"]
    del buffer
    host.synchronize()
    ctypes.memset(address + 7, 0, 1)
    with pytest.raises(forebay.Error, match="write after free changed byte 7"):
        pool.check()


@pytest.mark.parametrize("tracking", ["", "blocks"])
def test_a_tracked_leak_is_reported_at_exit(tracking):
    script = (
        "import ctypes, forebay; buffer = forebay.Device('host').zeros(9); buffer.name = 'lost';"
        "ctypes.pythonapi.Py_IncRef(ctypes.py_object(buffer))"
    )
    environment = os.environ | {"FOREBAY_TRACK": tracking}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and ('the block "lost"' in done.stderr) == bool(tracking)


def here(lines_on):
    """The caller's frame as an origin shows it, that many lines further on."""
    frame = inspect.currentframe().f_back
    return f"{frame.f_code.co_qualname} at {__file__}:{frame.f_lineno + lines_on}"


def test_an_origin_is_the_python_frames_of_the_allocating_thread(device):
    pool = forebay.Pool(device)
    pool.track("backtraces")

    def upload(size):
        return device.upload(np.ones(size, np.uint8), pool=pool), here(0)

    def zero(size):
        return device.zeros(size, np.uint8, pool=pool), here(0)

    def make(size):
        return (upload if size % 2 else zero)(size), here(0)

    with ThreadPoolExecutor(4) as threads:
        made = list(threads.map(make, range(1, 9)))
    report = str(pool.report())
    for (buffer, inner), outer in made:
        origin = re.escape(f"allocated in\n    {inner}\n    {outer}\n")
        assert re.search(rf"of {buffer.nbytes} bytes at \w+, {origin}", report), report


def test_check_mode_gives_the_python_frames_of_the_allocation_and_the_free(host):
    pool, allocation = forebay.Pool(host, check=True), here(1)
    buffer = host.zeros(100, np.uint8, pool=pool)
    address, free = pool.report().blocks[0]["address"], here(1)
    del buffer
    host.synchronize()
    ctypes.memset(address, 0, 1)
    with pytest.raises(forebay.Error) as caught:
        pool.check()
    assert f"allocated in\n    {allocation}\n" in str(caught.value)
    assert f"freed in\n    {free}\n" in str(caught.value)


@pytest.mark.parametrize("holds_gil", [True, False])
def test_another_librarys_free_has_python_frames_only_if_it_holds_the_gil(host, holds_gil):
    pool = forebay.Pool(host, check=True)
    capsule = ctypes.py_object(host.zeros(100, np.uint8, pool=pool).__dlpack__(max_version=(1, 0)))
    address, pointer = pool.report().blocks[0]["address"], ctypes.c_void_p
    open_capsule = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, ctypes.c_char_p)
    tensor = open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    ctypes.pythonapi.PyCapsule_SetDestructor(capsule, None)
    deleter = (ctypes.PYFUNCTYPE if holds_gil else ctypes.CFUNCTYPE)(None, pointer)
    free = here(1)
    deleter(pointer.from_address(tensor + 16).value)(tensor)
    host.synchronize()
    ctypes.memset(address, 0, 1)
    with pytest.raises(forebay.Error, match="freed in") as caught:
        pool.check()
    assert (free in str(caught.value)) == holds_gil


def test_a_free_while_an_exception_unwinds_keeps_the_exception(host):
    pool = forebay.Pool(host, check=True)
    with pytest.raises(ZeroDivisionError):
        print(host.zeros(100, np.uint8, pool=pool), 1 / 0)
    assert pool.stats().live_bytes == 0


def test_a_leak_report_has_the_python_frames():
    script = (
        "import ctypes, forebay\n"
        "def lose(): ctypes.pythonapi.Py_IncRef(ctypes.py_object(forebay.Device('host').zeros(9)))\n"
        "lose(); kept = forebay.Device('host').zeros(1)"
    )
    environment = os.environ | {"FOREBAY_TRACK": "backtraces"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0
    assert "allocated in\n    lose at <string>:2\n    <module> at <string>:3\n" in done.stderr
