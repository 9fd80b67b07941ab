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

from common import CUDA, HERE, ROOT, WORK, ask_forebay, output_of, print_header, print_row

WHEELS = ["librmm-cu13==26.10.0", "rapids-logger==0.3.0"]
PEERS = ["cudaMallocAsync", "RMM pool", "RMM arena", "RMM binning", "PyTorch", "PyTorch expandable"]
C_STREAMS = ["owned", "adopted"]
# RMM's pools get this much up front on the synthetic loads, which is their best case.
SYNTHETIC_RESERVE = 16 << 30
CAP_OVER_PEAK = 1.05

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


def build_c_player(library: Path) -> Path:
    folder = library.resolve().parent
    flags = [f"-I{ROOT / 'crates' / 'forebay-c' / 'include'}", f"-L{folder}", f"-Wl,-rpath,{folder}"]
    WORK.mkdir(parents=True, exist_ok=True)
    output_of(["g++", "-O3", "-std=c++20", HERE / "play_c.cpp", "-o", WORK / "play_c", *flags, "-lforebay"])
    return WORK / "play_c"


def play(player: Path, peer: str, traces: Sequence[Path], initial: int = 0, cap: int = 0) -> Figures | None:
    """The peer's figures, or None if it ran out of memory."""
    mode = f"expandable_segments:{peer == 'PyTorch expandable'}"
    command = [str(part) for part in (player, peer, initial, cap, *traces)]
    environment = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": mode}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    figures: Figures | None = json.loads(done.stdout) if done.returncode == 0 else None
    if figures is None and not re.search("out.of.memory", done.stderr, re.IGNORECASE):
        sys.exit(f"{peer} failed on {traces[0].name}:\n{done.stderr}")
    return figures


def compare_loads(forebay: Path, player: Path) -> None:
    c_player = build_c_player(forebay.with_name("libforebay.so"))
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
    print_row(trace.stem, summary(ours), *map(summary, free.values()), rival, first)


def compare(forebay: Path, wheels: Path | None, traces: Sequence[Path]) -> None:
    player = build_player(wheels)
    compare_loads(forebay, player)
    if traces:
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
