"""Times dtFFT's two pencil transposes of complex doubles, as the example `transpose` times Forebay's.

Usage: mpirun -np N python3 dtfft_transpose.py SIDE EFFORT...
"""

import statistics
import sys
from collections.abc import Callable

import dtfft
import numpy as np
from mpi4py import MPI

WORLD = MPI.COMM_WORLD


def median_ms(work: Callable[[], object]) -> float:
    """The median of 9 runs of the slowest rank."""
    times: list[float] = []
    for _ in range(9):
        WORLD.Barrier()
        start = MPI.Wtime()
        work()
        times.append(WORLD.allreduce(MPI.Wtime() - start, MPI.MAX))
    return statistics.median(times) * 1e3


def report(side: int, effort: str) -> None:
    config = dtfft.Config(enable_mpi_backends=True, enable_z_slab=False)
    plan = dtfft.PlanC2C([side] * 3, WORLD, effort=getattr(dtfft.Effort, effort.upper()), config=config)
    a, b, spare = (plan.get_ndarray(plan.alloc_size * factor) for factor in (1, 1, 2))
    a[:] = np.random.default_rng(WORLD.rank).random(a.size)
    first = median_ms(lambda: plan.transpose(a, b, dtfft.Transpose.X_TO_Y, spare))
    second = median_ms(lambda: plan.transpose(b, a, dtfft.Transpose.Y_TO_Z, spare))
    copy = median_ms(lambda: np.copyto(b, a))
    if WORLD.rank == 0:
        print(
            f"dtFFT, {side}^3, grid {plan.grid_dims}, {effort}: "
            f"X to Y {first:.3f} ms, Y to Z {second:.3f} ms, one plain copy {copy:.3f} ms",
            flush=True,
        )


for name in sys.argv[2:]:
    report(int(sys.argv[1]), name)
