"""The manual's Python blocks that need PyTorch and CuPy. Each gets a process in which neither has started."""

import subprocess
import sys

import pytest

BOTH_USE_THE_POOL = """
import cupy, torch
pool = forebay.Device("cuda:0").pool
tensor = torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
array = cupy.empty(32 << 20, dtype="uint8")
assert pool.stats().live_bytes >= 96 << 20, pool.stats()
"""


@pytest.mark.parametrize("name", ["readme/forebay.py", "python/one-pool-under-pytorch-and-cupy.py"])
def test_pytorch_and_cupy_share_the_pool(blocks, name):
    script = (blocks / name).read_text() + BOTH_USE_THE_POOL
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
