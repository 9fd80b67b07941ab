"""Check mode under PyTorch and CuPy. It is read at start-up, so this runs as a program of its own."""

import os
import subprocess
import sys

import forebay
import pytest


def test_training_is_clean_and_planted_faults_are_traced_to_python():
    subprocess.run([sys.executable, __file__], env={**os.environ, "FOREBAY_CHECK": "1"}, check=True)


def train_and_replay():
    import torch

    nn = torch.nn
    model = nn.Sequential(nn.Linear(300, 999), nn.ReLU(), nn.Linear(999, 1)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for rows in range(100, 170, 7):
        optimizer.zero_grad()
        model(torch.randn(rows, 300, device="cuda")).square().mean().backward()
        optimizer.step()
    x, graph = torch.ones(9, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x * 2 + 1
    graph.replay()
    assert y.sum() == 27


def plant_faults(pool):
    import cupy

    poke = cupy.RawKernel(
        'extern "C" __global__ void poke(unsigned long long at) { *(char*)at = 1; }', "poke"
    )
    array = cupy.zeros(1001, cupy.uint8)
    start = array.data.ptr
    poke((1,), (1,), (cupy.uint64(start + 1001),))
    with pytest.raises(forebay.Error, match=r"(?s)overrun.*plant_faults"):
        pool.check()
    del array
    poke((1,), (1,), (cupy.uint64(start + 500),))
    with pytest.raises(forebay.Error, match=r"(?s)after.*free.*plant_faults"):
        pool.check()


if __name__ == "__main__":
    forebay.torch.install()
    forebay.cupy.install()
    train_and_replay()
    forebay.Device("cuda:0").pool.check()
    plant_faults(forebay.Device("cuda:0").pool)
