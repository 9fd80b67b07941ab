"""Allocation, beside RMM, cudaMallocAsync and PyTorch."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path

from common import CUDA, HERE, WORK, ask_forebay, link_forebay, output_of, print_header, print_row
from targets import judge

WHEELS = ["librmm-cu13==26.12.0", "rapids-logger==0.3.0"]
PEERS = ["cudaMallocAsync", "RMM pool", "RMM arena", "RMM binning", "PyTorch", "PyTorch expandable"]
C_STREAMS = ["owned", "adopted"]
# RMM's pools get this much up front on the synthetic loads, which is their best case.
SYNTHETIC_RESERVE = 16 << 30
CAP_OVER_PEAK = 1.05
# For each load: the speed-up wanted in Rust and in C, and its name.
LOAD_TARGETS = {
    "hot": (8, 4, "one block"),
    "churn-1k": (5, 4, "1,000 live"),
    "churn-50k": (5, 4, "50,000 live"),
    "8-threads": (40, 20, "8 threads"),
}
# The most that the pool may reserve over the peak of live bytes. Any other trace gets the cap.
TRACE_TARGETS = {"gpt2-train": 1.02, "resnet-train": 1.02, "gnn-train": 1.02, "streams-serving": 1.25}
# RMM's pool and arena take minutes on these loads.
EXTREME_PEERS = ["cudaMallocAsync", "RMM binning", "PyTorch"]

Figures = dict[str, float]


def build_player(wheels: Path | None) -> Path:
    if wheels is None:
        wheels = WORK / "wheels"
        output_of([sys.executable, "-m", "pip", "download", "--no-deps", "--dest", wheels, *WHEELS])
    for wheel in wheels.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(WORK)
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        sys.exit("PyTorch is not installed")
    torch, rmm, logger = Path(spec.origin).parent, WORK / "librmm", WORK / "rapids_logger"
    includes = [rmm / "include" / "rapids", *(root / "include" for root in (rmm, logger, torch, CUDA))]
    libraries = [rmm / "lib64", logger / "lib64", torch / "lib", CUDA / "lib64"]
    flags = [f"-I{path}" for path in includes] + [
        f for path in libraries for f in (f"-L{path}", f"-Wl,-rpath,{path}")
    ]
    links = ["-lrmm", "-lrapids_logger", "-lc10", "-lc10_cuda", "-lcudart", "-pthread"]
    output_of(["g++", "-O3", "-std=c++20", HERE / "play.cpp", "-o", WORK / "play", *flags, *links])
    return WORK / "play"


def build_c_player(forebay: Path) -> Path:
    output_of(
        ["g++", "-O3", "-std=c++20", HERE / "play_c.cpp", "-o", WORK / "play_c", *link_forebay(forebay)]
    )
    return WORK / "play_c"


def play(
    player: Path, peer: str, traces: Sequence[Path], initial: int = 0, cap: int = 0, way: str = ""
) -> Figures | None:
    """The peer's figures, or None if it ran out of memory."""
    mode = f"expandable_segments:{peer == 'PyTorch expandable'}"
    command = [str(part) for part in (player, peer, initial, cap, *traces)]
    environment = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": mode, "PLAY": way}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    figures: Figures | None = json.loads(done.stdout) if done.returncode == 0 else None
    if figures is None and not re.search("out.of.memory", done.stderr, re.IGNORECASE):
        sys.exit(f"{peer} failed on {traces[0].name}:\n{done.stderr}")
    return figures


def compare_loads(forebay: Path, player: Path, c_player: Path) -> None:
    ours = ["Forebay", *(f"In C, {stream}" for stream in C_STREAMS)]
    print_header("Nanoseconds a pair", "Load", *ours, *PEERS, "Each over the fastest")
    for row in ask_forebay(forebay, "bench", "pool"):
        traces = sorted((WORK / "loads").glob(f"{row['case']}.*.csv"))
        results = [play(player, peer, traces, initial=SYNTHETIC_RESERVE) for peer in PEERS]
        fastest = min(result["warm_ns_per_pair"] for result in results if result)
        cells = [f"{result['warm_ns_per_pair']:,.0f}" if result else "out of memory" for result in results]
        in_c = [json.loads(output_of([c_player, "cuda", stream, *traces])) for stream in C_STREAMS]
        times = [row["forebay"], *(figures["warm_ns_per_pair"] for figures in in_c)]
        ratios = ", ".join(f"{fastest / time:.1f}x" for time in times)
        print_row(row["case"], *(f"{time:.0f}" for time in times), *cells, ratios)
        in_rust, through_c, name = LOAD_TARGETS[row["case"]]
        what = f"Allocate and free, {name}"
        judge(f"{what}, over the fastest peer", fastest / times[0], least=in_rust, headline=what)
        judge(f"{what}, through C", [fastest / time for time in times[1:]], least=through_c)
        if row["case"] == "hot":
            print_row("The same by cuMemAlloc and cuMemFree", f"{row['baseline']:,.0f}")


def compare_extremes(forebay: Path, player: Path, c_player: Path) -> None:
    print_header("Nanoseconds", "Case", "Forebay", "In C", *EXTREME_PEERS, "Each over the fastest")
    for row in ask_forebay(forebay, "bench", "extremes"):
        way = {"p99.9": "timed", "freed-elsewhere": "handed"}.get(row["case"], "")
        trace = WORK / "loads" / f"{'churn-1k' if way else row['case']}.0.csv"
        key = "tail_ns" if way == "timed" else "warm_ns_per_pair"
        results = [play(player, peer, [trace], initial=SYNTHETIC_RESERVE, way=way) for peer in EXTREME_PEERS]
        fastest = min(result[key] for result in results if result)
        cells = [f"{result[key]:,.0f}" if result else "out of memory" for result in results]
        times = [
            row["forebay"],
            json.loads(output_of(["env", f"PLAY={way}", c_player, "cuda", "owned", trace]))[key],
        ]
        ratios = [fastest / time for time in times]
        print_row(
            row["case"],
            *(f"{time:.0f}" for time in times),
            *cells,
            ", ".join(f"{ratio:.1f}x" for ratio in ratios),
        )
        judge(f"`{row['case']}`, in Rust and C, over the fastest peer", ratios, least=2)


def compare_trace(forebay: Path, player: Path, trace: Path) -> None:
    ours = ask_forebay(forebay, "replay", trace)
    peak = ours["peak_live_bytes"]
    free = {peer: play(player, peer, [trace]) for peer in PEERS if peer != "RMM arena"}
    capped = {peer: play(player, peer, [trace], cap=int(peak * CAP_OVER_PEAK)) for peer in PEERS}

    def summary(figures: Figures | None) -> str:
        if figures is None:
            return "out of memory"
        return f"{figures['peak_reserved_bytes'] / peak:.3f}, {figures['warm_ns_per_pair']:,.0f}"

    # The driver's pool rounds its cap up, so what a peer really held decides whether it fits.
    fitting = [
        (figures["warm_ns_per_pair"], peer)
        for peer, figures in [*free.items(), *capped.items()]
        if figures and figures["peak_reserved_bytes"] <= peak * CAP_OVER_PEAK
    ]
    rival = "none fits"
    if fitting:
        nanoseconds, peer = min(fitting)
        rival = f"{peer}, {nanoseconds:,.0f}: {nanoseconds / ours['warm_ns_per_pair']:.1f}x"
    driver = free["cudaMallocAsync"]
    first = f"{ours['first_pass_ms']:.0f} / " + (
        f"{driver['first_pass_ms']:.0f}" if driver else "out of memory"
    )
    print_row(
        f"{trace.stem} ({peak / 1e9:.1f} GB)", summary(ours), *map(summary, free.values()), rival, first
    )

    most = TRACE_TARGETS.get(trace.stem, CAP_OVER_PEAK)
    judge(f"`{trace.stem}`: reserved over live", ours["peak_reserved_bytes"] / peak, most=most)
    if driver and ours["streams"] == 1:
        warm, least = (min(fitting)[0], 3) if fitting else (driver["warm_ns_per_pair"], 1)
        rival = "the fastest peer that fits" if fitting else "cudaMallocAsync"
        judge(f"`{trace.stem}`: a warm pass over {rival}", warm / ours["warm_ns_per_pair"], least=least)
        first_pass = ours["first_pass_ms"] / driver["first_pass_ms"]
        judge(f"`{trace.stem}`: the first pass's time over cudaMallocAsync's", first_pass, most=1.5)


def compare_tight(forebay: Path, traces: Sequence[Path]) -> None:
    title = "Verified under a limit of 1.03 times the live bytes"
    print_header(
        title, "Trace", "Reserved over live", "Pages moved", "ms in moves", "ms in all", "Then ns a pair"
    )
    held = []
    for trace in traces:
        peak = ask_forebay(forebay, "replay", trace, backend="host")["peak_live_bytes"]
        ours = ask_forebay(forebay, "replay", trace, "--verify", "--limit", int(1.03 * peak))
        held.append(ours["peak_reserved_bytes"] / peak)
        keys = ["first_pass_pages_moved", "first_pass_page_move_ms", "first_pass_ms", "warm_ns_per_pair"]
        print_row(trace.stem, f"{held[-1]:.3f}", *(f"{ours[key]:,.0f}" for key in keys))
    judge("Every trace, verified under a limit: reserved over live", held, most=1.03)


def compare_traces(forebay: Path, player: Path, traces: Sequence[Path]) -> None:
    print_header(
        "Peak reserved over peak live, and warm nanoseconds a pair",
        "Trace",
        "Forebay",
        *(peer for peer in PEERS if peer != "RMM arena"),
        f"Fastest under a {CAP_OVER_PEAK} cap",
        "First pass, ms: Forebay / cudaMallocAsync",
    )
    for trace in traces:
        compare_trace(forebay, player, trace)
    compare_tight(forebay, traces)
