"""Batches beside cub::DeviceMemcpy::Batched, and permutations beside PyTorch."""

import json
import statistics
import time
from pathlib import Path

from common import CUDA, HERE, WORK, ask_forebay, output_of, print_header, print_row


def compare_batches(forebay: Path) -> None:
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
    for row in ask_forebay(forebay, "bench", "transfer", "--only", "from device"):
        name = row["case"].removeprefix("batch ").removesuffix(" from device")
        cub = json.loads(output_of([program, WORK / "loads" / f"batch {name}.csv"]))
        times = (f"{value:.0f}" for value in (row["forebay"], cub["from_host"], cub["resident"]))
        print_row(name, *times, f"{cub['from_host'] / row['forebay']:.2f}x")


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


def compare_permutations(forebay: Path) -> None:
    print_header("GB/s read and written", "Array", "Order", "Forebay", "PyTorch", "Plain copy", "Of the copy")
    for row in ask_forebay(forebay, "bench", "transfer", "--only", "permute"):
        array, order = row["case"].removeprefix("permute ").split(" to ")
        element, extents = array.rsplit(" ", 1)
        theirs = pytorch_bandwidth(element, [*map(int, extents.split("x"))], [*map(int, order.split(","))])
        print_row(
            array,
            order,
            *(f"{rate:,.0f}" for rate in (row["forebay"], theirs, row["baseline"])),
            f"{row['speedup']:.0%}",
        )


def compare(forebay: Path) -> None:
    compare_batches(forebay)
    compare_permutations(forebay)
