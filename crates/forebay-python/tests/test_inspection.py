import csv
import ctypes
import os
import subprocess
import sys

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
