"""What `forebay bench` times beside each back end's own calls."""

from pathlib import Path
from typing import Any

from common import ask_forebay, print_header, print_row
from targets import judge

COPY_TARGETS: dict[str, list[float]] = {"upload": [2, 4, 5], "download": [1.5, 2, 3]}
BATCH_TARGETS = {"pageable": 3, "pinned": 10, "device": 50}


def bench(
    forebay: Path, group: str, *arguments: str, backend: str = "cuda", cores: int | None = None
) -> list[Any]:
    rows: list[Any] = ask_forebay(forebay, "bench", group, *arguments, backend=backend, cores=cores)
    title = f"{group} on {backend}" + (f", on {cores} cores" if cores else "")
    print_header(title, "Case", "Unit", "Forebay", "Baseline", "", "Speed-up")
    for row in rows:
        speedup = "" if row["speedup"] is None else f"{row['speedup']:.2f}x"
        figures = (f"{row[side]:,.1f}" for side in ("forebay", "baseline"))
        print_row(row["case"], row["unit"], *figures, row["baseline_name"], speedup)
    return rows


def speedups(rows: list[Any], case: str | tuple[str, ...], baseline: str = "") -> list[float]:
    return [
        row["speedup"] for row in rows if row["case"].startswith(case) and baseline in row["baseline_name"]
    ]


def transfers(forebay: Path) -> list[Any]:
    rows = bench(forebay, "transfer")
    for way, targets in COPY_TARGETS.items():
        for size, least in zip([1, 16, 256], targets, strict=True):
            headline = f"{way.capitalize()} 256 MiB of ordinary memory" if size == 256 else None
            what = f"Pageable {way} of {size} MiB, over the driver's"
            judge(what, speedups(rows, f"{way} {size}.0 MiB"), least=least, headline=headline)
    ways = tuple(COPY_TARGETS)
    judge("Pageable copies of 1 B to 4 GiB, over the driver's", speedups(rows, ways), least=0.95)
    on_two = bench(forebay, "transfer", "--only", "upload|download", cores=2)
    judge("The same on two cores", speedups(on_two, ways), least=0.95)
    judge(
        "A first 1 GiB of pinned memory, over `cuMemHostAlloc`",
        speedups(rows, "pin "),
        least=6,
        headline="Pin 1 GiB",
    )
    for source, least in BATCH_TARGETS.items():
        what = f"1,000 pieces from {source} memory, over `cuMemcpyBatchAsync`"
        headline = "Upload 1,000 pieces of 4 KiB" if source == "pageable" else None
        judge(what, speedups(rows, f"batch 1000 x 4 KiB from {source}"), least=least, headline=headline)
    judge("Permutations, as a share of a plain copy's rate", speedups(rows, "permute"), least=0.85)
    on_host = speedups(bench(forebay, "transfer", "--only", "256x256x256", backend="host"), "permute")
    judge("On the host, their time over a plain copy's", [1 / share for share in on_host], most=2.5)
    return rows


def work(forebay: Path) -> None:
    rows = bench(forebay, "launch")
    judge(
        "A launch's time over the driver's", [1 / ratio for ratio in speedups(rows, "launch with")], most=1.05
    )
    judge("A replay's time over the driver's", [1 / ratio for ratio in speedups(rows, "replay")], most=1.05)
    rows = bench(forebay, "pipeline")
    judge(
        "An arena allocation, in nanoseconds",
        [row["forebay"] for row in rows if row["unit"] == "ns"],
        most=15,
    )
    judge(
        "The pipeline, as a share of its slowest stage's rate",
        speedups(rows, "pipeline", "slowest"),
        least=0.9,
    )
    judge(
        "The pipeline over Forebay's own plain loop", speedups(rows, "pipeline", "Forebay's plain"), least=2.5
    )
    over_driver = speedups(rows, "pipeline", "the back end's")
    judge(
        "The pipeline over the driver's plain loop",
        over_driver,
        least=2.5,
        headline="Upload, compute and download",
    )
    judge(
        "Its driver allocations after warm-up",
        [row["forebay"] for row in rows if row["speedup"] is None],
        most=0,
    )


def portable(forebay: Path) -> None:
    for backend, name in {"opencl": "OpenCL", "vulkan": "Vulkan"}.items():
        pairs = [
            row["speedup"] for row in bench(forebay, "pool", backend=backend) if "the use" not in row["case"]
        ]
        judge(f"{name}: the pool over a native buffer that gets used", pairs, least=10)
        rows = bench(forebay, "transfer", "--only", "upload|download|permute", backend=backend)
        judge(f"{name}: pageable copies over its own call", speedups(rows, tuple(COPY_TARGETS)), least=0.95)
        judge(
            f"{name}: permutations, as a share of a plain copy's rate", speedups(rows, "permute"), least=0.7
        )
