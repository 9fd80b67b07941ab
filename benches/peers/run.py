"""Time Forebay beside its peers on the same loads, and print the ratios.

Needs an NVIDIA GPU, a CUDA 13 toolkit, g++ and PyTorch. RMM's wheels are fetched unless given.
"""

import argparse
from pathlib import Path

import pool
import transfer
from common import ROOT, WORK, ask_forebay, output_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path, help="CSV traces to compare pools on as well")
    parser.add_argument("--only", choices=["pool", "transfer"], help="run just this group")
    parser.add_argument("--forebay", type=Path, help="the forebay program; built with cargo if not given")
    parser.add_argument("--wheels", type=Path, help=f"a folder that holds {' and '.join(pool.WHEELS)}")
    options = parser.parse_args()
    if options.forebay is None:
        output_of(["cargo", "build", "--release", "--manifest-path", ROOT / "Cargo.toml"])
    forebay = options.forebay or ROOT / "target" / "release" / "forebay"
    print(ask_forebay(forebay, "devices")["devices"][0]["model"])
    ask_forebay(forebay, "bench", "--export-loads", WORK / "loads")
    if options.only != "transfer":
        pool.compare(forebay, options.wheels, options.traces)
    if options.only != "pool":
        transfer.compare(forebay)


if __name__ == "__main__":
    main()
