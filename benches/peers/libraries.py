"""Time Forebay's Python package beside PyTorch's and CuPy's own allocators and copies.

Needs an NVIDIA GPU, both libraries, and the package installed.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from common import HERE, output_of, print_header, print_row
from targets import judge

ALLOCATORS = ["forebay", "native", "expandable"]


def compare_jobs(rounds: int) -> None:
    runs: dict[str, list[Any]] = {allocator: [] for allocator in ALLOCATORS}
    for allocator in ALLOCATORS * rounds:
        runs[allocator].append(json.loads(output_of([sys.executable, HERE / "jobs.py", allocator])))
    title = "Milliseconds a step in each run, and peak reserved over peak live"
    print_header(title, "Job", "Peak live, GB", *ALLOCATORS, "Best time over native's", "Same results")
    for job, first in runs["forebay"][0]["jobs"].items():
        figures = [[run["jobs"][job] for run in runs[allocator]] for allocator in ALLOCATORS]
        cells = [
            " ".join(f"{run['step_ms']:.2f}" for run in own)
            + f"; {max(run['peak_reserved'] / run['peak_live'] for run in own):.3f}"
            for own in figures
        ]
        ours, native, _ = (min(run["step_ms"] for run in own) for own in figures)
        is_same = all(run["results"] == first["results"] for own in figures for run in own)
        print_row(job, f"{first['peak_live'] / 1e9:.1f}", *cells, f"{ours / native:.3f}", is_same)
        if not is_same:
            sys.exit(f"the allocators gave different results for {job}")
        judge(f"PyTorch, `{job}`: a step's time over its own allocator's", ours / native, most=1.01)
        held = max(run["peak_reserved"] / run["peak_live"] for run in figures[0])
        judge(
            f"PyTorch, `{job}`: reserved over live", held, most=1.05 if first["peak_live"] < 6 << 30 else 1.03
        )
    print("\nPyTorch and CuPy in turn, each with 60% of the card:")
    print(*(f"{allocator} {runs[allocator][0]['turns']}" for allocator in ALLOCATORS), sep="; ")
    failures = sum(run["turns"] != "completes" for run in runs["forebay"])
    judge("PyTorch and CuPy in turn, each with 60% of the card: failed runs", failures, most=0)


def race(repeats: int, *actions: Callable[[], object]) -> list[float]:
    """The median microseconds of each. They take turns in rounds."""
    seconds: list[list[float]] = [[] for _ in actions]
    for round_ in range(4):
        for action, own in zip(actions, seconds, strict=True):
            for _ in range(repeats):
                start = time.perf_counter()
                result = action()
                if round_ > 0:
                    own.append(time.perf_counter() - start)
                del result
    return [1e6 * statistics.median(own) for own in seconds]


def compare_copies(size: int) -> dict[str, list[float]]:
    """The speed-up of each case over PyTorch and over CuPy."""
    import cupy
    import forebay
    import numpy as np
    import torch

    stream, array = forebay.Device("cuda").stream(), np.random.default_rng(size).random(size // 4, np.float32)
    buffer, tensor, theirs = stream.upload(array), torch.from_numpy(array).cuda(), cupy.asarray(array)
    if not (buffer.numpy() == array).all():
        raise RuntimeError("the bytes changed on the way")

    def finished(result: object, wait: Callable[[], None]) -> object:
        wait()
        return result

    cases = {
        "allocated and freed": (
            lambda: stream.empty(size, np.uint8) is None,
            lambda: torch.empty(size, dtype=torch.uint8, device="cuda") is None,
            lambda: cupy.empty(size, np.uint8) is None,
        ),
        "to a new array on the device": (
            lambda: finished(stream.upload(array), stream.synchronize),
            lambda: torch.from_numpy(array).cuda(),
            lambda: finished(cupy.asarray(array), cupy.cuda.Stream.null.synchronize),
        ),
        "to a new NumPy array": (buffer.numpy, lambda: tensor.cpu().numpy(), theirs.get),
        "into a tensor": (
            lambda: forebay.copy(tensor, array),
            lambda: tensor.copy_(torch.from_numpy(array)),
            lambda: finished(theirs.set(array), cupy.cuda.Stream.null.synchronize),
        ),
        "from a tensor": (
            lambda: forebay.copy(array, tensor),
            lambda: torch.from_numpy(array).copy_(tensor),
            lambda: theirs.get(out=array),
        ),
    }
    ratios = {}
    for case, actions in cases.items():
        ours, *others = race(3 if size > 1 << 24 else 100, *actions)
        print_row(
            f"{size:,} B {case}",
            *(f"{time:,.1f}" for time in [ours, *others]),
            *(f"{other / ours:.2f}x" for other in others),
        )
        ratios[case] = [other / ours for other in others]
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["jobs", "copies"], help="run just this group")
    parser.add_argument("--rounds", type=int, default=3, help="runs of the jobs with each allocator")
    options = parser.parse_args()
    if options.only != "copies":
        compare_jobs(options.rounds)
    if options.only != "jobs":
        print_header(
            "Microseconds, until the copy has completed",
            "Copy",
            "Forebay",
            "PyTorch",
            "CuPy",
            "Over PyTorch",
            "Over CuPy",
        )
        *small, _, large = map(compare_copies, [8, 4 << 10, 64 << 10, 1 << 20, 256 << 20])
        up, down = "to a new array on the device", "to a new NumPy array"
        judge("256 MiB from NumPy, over PyTorch's `cuda()`", large[up][0], least=5)
        judge("256 MiB to NumPy, over CuPy's `get`", large[down][1], least=5)
        ratios = [ratio for cases in small for case in (up, down) for ratio in cases[case]]
        judge("The same up to 64 KiB, over both libraries", ratios, least=1)


if __name__ == "__main__":
    main()
