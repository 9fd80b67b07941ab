"""The manual's Python blocks that need no GPU."""

import runpy

import forebay


def test_arrays_go_to_the_device_and_back(blocks):
    names = runpy.run_path(str(blocks / "python/buffers-and-copies.py"), {"forebay": forebay})
    assert names["pinned"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert names["buffer"].numpy().tolist() == [[1, 1]] * 3
