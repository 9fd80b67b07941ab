"""Transfers through C, allocation through Fortran and OpenMP, and start-up."""

import json
import statistics
from pathlib import Path

from common import CUDA, HERE, WORK, link_forebay, output_of, print_header, print_row
from targets import judge


def compare(forebay: Path, programs: Path) -> None:
    table = output_of([programs / "c_transfers", forebay.with_name("libforebay.so")])
    print("\n" + table)
    ratios = [float(line.split("|")[-2]) for line in table.splitlines()[2:]]
    judge("A transfer's time through C over its time in Rust", ratios, most=1.05)

    at_once, fortran = (
        json.loads(output_of([programs / name])) for name in ["pairs_in_c", "pairs_in_fortran"]
    )
    print_header("Nanoseconds", "Call", "Time")
    for language, time in at_once.items():
        print_row(f"{language}: allocate 64 KiB for use at once, and free it after a wait", f"{time:,.0f}")
    print_row("Fortran: allocate and free 64 KiB in stream order", f"{fortran.pop('pair'):,.0f}")
    for size, time in fortran.items():
        print_row(f"Fortran: upload {size}, and wait", f"{time:,.0f}")

    runtime = [f"-I{CUDA / 'include'}", f"-L{CUDA / 'lib64'}", f"-Wl,-rpath,{CUDA / 'lib64'}", "-lcudart"]
    output_of(["g++", "-O2", HERE / "startup.cpp", "-o", WORK / "startup", *link_forebay(forebay), *runtime])
    runs = [[float(output_of([WORK / "startup", way])) for way in ["forebay", "runtime"]] for _ in range(5)]
    print_header("Milliseconds until a first buffer has been cleared", "Forebay", "CUDA's runtime")
    print_row(*(f"{statistics.median(times):.0f}" for times in zip(*runs, strict=True)))
