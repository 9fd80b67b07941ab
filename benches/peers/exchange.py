"""Time the exchange's pencil transposes beside dtFFT's on the host, and note the ratios for targets.py.

Needs Open MPI, and dtFFT: pip install dtfft-openmpi mpi4py numpy
"""

import argparse
import os
import re
import sys
from pathlib import Path

from common import HERE, ROOT, output_of, print_header, print_row
from targets import judge

SHARED = ["--mca", "btl", "self,vader"]
TCP = ["--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"]
TARGETS = {"ordinary": 2, "shareable": 3, "pairwise": 1.2}
NAMES = {"ordinary": "ordinary buffers", "shareable": "a shareable pool", "pairwise": "TCP"}


def times_in(line: str) -> list[float]:
    return [float(time) for time in re.findall(r"([\d.]+) ms", line)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", type=int, help="of the cube")
    parser.add_argument("ranks", type=int)
    parser.add_argument("--effort", default="estimate", help="dtFFT's, up to exhaustive")
    parser.add_argument("--program", type=Path, default=ROOT / "exchange/target/release/examples/transpose")
    options = parser.parse_args()
    os.environ["FOREBAY_DEVICE"] = "host"
    print_header("Milliseconds for X to Y, and Y to Z", "Way", "Grid", "dtFFT", "Forebay", "Plain copy")
    for link in [SHARED, TCP]:
        launch = ["mpirun", "-np", options.ranks, "--bind-to", "core", "--mca", "pml", "ob1", *link]
        peer = output_of([*launch, sys.executable, HERE / "dtfft_transpose.py", options.side, options.effort])
        (*theirs, copy), (rows, columns) = times_in(peer), re.findall(r"grid .1, (\d+), (\d+)", peer)[0]
        alone = ["alone"] if link is TCP else []
        for line in output_of([*launch, options.program, options.side, rows, *alone]).splitlines():
            way, ours = line.split(":")[-2].split()[-1], times_in(line)
            cells = (", ".join(f"{time:.3g}" for time in times) for times in [theirs, ours, [copy]])
            print_row(way, f"{rows} by {columns}", *cells)
            if way in TARGETS:
                what = f"Transposes of {options.side}³ on {options.ranks} ranks with {NAMES[way]}, over dtFFT"
                headline = (
                    f"Transpose {options.side}³ across ranks"
                    if way == "ordinary" and options.ranks > 2
                    else None
                )
                ratios = [other / time for other, time in zip(theirs, ours, strict=True)]
                judge(what, ratios, least=TARGETS[way], headline=headline)


if __name__ == "__main__":
    main()
