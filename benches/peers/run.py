"""Time Forebay beside its peers on the same loads, print the figures, and note them for targets.py.

Needs an NVIDIA GPU, a CUDA 13 toolkit, g++ and PyTorch. RMM's wheels are fetched unless given.
"""

import argparse
from collections.abc import Callable
from functools import cache
from pathlib import Path

import interfaces
import native
import pool
import transfer
from common import ROOT, WORK, ask_forebay, output_of

GROUPS = ["pool", "extremes", "traces", "transfer", "work", "portable", "interfaces"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=GROUPS, help="what to time")
    parser.add_argument(
        "--traces", nargs="+", type=Path, help="for traces: the CSV files to compare pools on"
    )
    parser.add_argument(
        "--programs", type=Path, help="for interfaces: a folder with c_transfers and pairs_in_*"
    )
    parser.add_argument("--forebay", type=Path, help="the forebay program; built with cargo if not given")
    parser.add_argument("--wheels", type=Path, help=f"a folder that holds {' and '.join(pool.WHEELS)}")
    options = parser.parse_args()
    for group, option in {"traces": "traces", "interfaces": "programs"}.items():
        if group in options.groups and getattr(options, option) is None:
            parser.error(f"{group} needs --{option}")
    if options.forebay is None:
        output_of(["cargo", "build", "--release", "--manifest-path", ROOT / "Cargo.toml"])
    forebay = options.forebay or ROOT / "target" / "release" / "forebay"
    print(ask_forebay(forebay, "devices")["devices"][0]["model"])
    ask_forebay(forebay, "bench", "--export-loads", WORK / "loads")
    players = cache(lambda: (pool.build_player(options.wheels), pool.build_c_player(forebay)))
    groups: dict[str, Callable[[], None]] = {
        "pool": lambda: pool.compare_loads(forebay, *players()),
        "extremes": lambda: pool.compare_extremes(forebay, *players()),
        "traces": lambda: pool.compare_traces(forebay, players()[0], options.traces),
        "transfer": lambda: transfer.compare(forebay),
        "work": lambda: native.work(forebay),
        "portable": lambda: native.portable(forebay),
        "interfaces": lambda: interfaces.compare(forebay, options.programs),
    }
    for group in options.groups:
        groups[group]()


if __name__ == "__main__":
    main()
