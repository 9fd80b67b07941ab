"""What the comparisons share."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
WORK = ROOT / "target" / "peers"
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


def output_of(command: Sequence[object]) -> str:
    return subprocess.run(
        [str(part) for part in command], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def ask_forebay(forebay: Path, *arguments: object, backend: str = "cuda", cores: int | None = None) -> Any:
    confined = ["taskset", "--cpu-list", f"0-{cores - 1}"] if cores else []
    return json.loads(output_of([*confined, forebay, *arguments, "--backend", backend, "--json"]))


def link_forebay(forebay: Path) -> list[str]:
    """The compiler's flags for the C library that lies beside the program."""
    folder, headers = forebay.resolve().parent, ROOT / "crates" / "forebay-c" / "include"
    return [f"-I{headers}", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lforebay"]


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title: str, *cells: str) -> None:
    print(f"\n{title}\n")
    print_row(*cells)
    print_row(*["---"] * len(cells))
