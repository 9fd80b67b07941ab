"""Batches beside cub::DeviceMemcpy::Batched, and permutations beside PyTorch."""

import json
import statistics
import time
from pathlib import Path
from typing import Any

import native
from common import CUDA, HERE, WORK, output_of, print_header, print_row
from targets import judge


def compare_batches(rows: list[Any]) -> None:
    program = WORK / "batched"
    output_of(
        [CUDA / "bin" / "nvcc", "-O3", "-std=c++17", "-arch=native", HERE / "batched.cu", "-o", program]
    )
    print_header(
        "Microseconds a batch",
        "Batch",
        "Forebay",
        "cub, list on the host",
        "cub, list on the device",
        "Over cub, list on the host",
    )
    ratios = []
    for row in (row for row in rows if row["case"].endswith("from device")):
        name = row["case"].removeprefix("batch ").removesuffix(" from device")
        cub = json.loads(output_of([program, WORK / "loads" / f"batch {name}.csv"]))
        times = (f"{value:.0f}" for value in (row["forebay"], cub["from_host"], cub["resident"]))
        ratios.append(cub["from_host"] / row["forebay"])
        print_row(name, *times, f"{ratios[-1]:.2f}x")
    judge("Batches on the device, over CUB's", ratios, least=1)


def pytorch_bandwidth(element: str, extents: list[int], order: list[int]) -> float:
    """GB/s read and written."""
    import torch

    dtype = {"f32": torch.float32, "f64": torch.float64, "complex f64": torch.complex128}[element]
    source = torch.rand(extents, dtype=dtype, device="cuda").permute(order)
    destination = torch.empty(source.shape, dtype=dtype, device="cuda")
    seconds = []
    for _ in range(9):
        torch.cuda.synchronize()
        start = time.perf_counter()
        destination.copy_(source)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return float(2 * destination.nbytes / statistics.median(seconds) / 1e9)


def compare_permutations(rows: list[Any]) -> None:
    print_header("GB/s read and written", "Array", "Order", "Forebay", "PyTorch", "Plain copy", "Of the copy")
    for row in (row for row in rows if row["case"].startswith("permute")):
        array, order = row["case"].removeprefix("permute ").split(" to ")
        element, extents = array.rsplit(" ", 1)
        theirs = pytorch_bandwidth(element, [*map(int, extents.split("x"))], [*map(int, order.split(","))])
        print_row(
            array,
            order,
            *(f"{rate:,.0f}" for rate in (row["forebay"], theirs, row["baseline"])),
            f"{row['speedup']:.0%}",
        )
        if row["case"].startswith("permute f32") and order == "2,1,0":
            what = "Reverse the axes of 512³ floats"
            judge(f"{what}, over PyTorch", row["forebay"] / theirs, least=2, headline=what)


def compare(forebay: Path) -> None:
    rows = native.transfers(forebay)
    compare_batches(rows)
    compare_permutations(rows)
