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


def ask_forebay(forebay: Path, *arguments: object) -> Any:
    return json.loads(output_of([forebay, *arguments, "--backend", "cuda", "--json"]))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title: str, *cells: str) -> None:
    print(f"\n{title}\n")
    print_row(*cells)
    print_row(*["---"] * len(cells))
