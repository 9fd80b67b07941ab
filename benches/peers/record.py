"""Jobs of other kinds than the pool's policy was tuned on, to record traces from. Needs PyTorch and CuPy.

Usage: FOREBAY_TRACE=NAME.csv python3 record.py {experts,particles}
"""

import random
import sys
from typing import Any

import forebay


def experts(sizes: random.Random) -> None:
    """Trains a mixture of experts, with recomputed activations. The router decides each expert's batch."""
    forebay.torch.install()
    import torch
    from torch.utils.checkpoint import checkpoint

    nn, width = torch.nn, 1024

    def layer() -> Any:
        feeds = (
            nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))
            for _ in range(8)
        )
        return nn.ModuleList([nn.Linear(width, 8), *feeds])

    def mixed(parts: Any, x: Any) -> Any:
        weights, chosen = parts[0](x).softmax(-1).topk(2)
        for index, feed in enumerate(parts[1:]):
            rows, places = torch.where(chosen == index)
            x = x.index_add(0, rows, feed(x[rows]) * weights[rows, places, None])
        return nn.functional.layer_norm(x, [width])

    model = nn.ModuleList(layer() for _ in range(4)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(12):
        x = torch.randn(sizes.randint(8_000, 40_000), width, device="cuda")
        for parts in model:
            x = checkpoint(mixed, parts, x, use_reentrant=False)
        optimizer.zero_grad()
        x[:, 0].square().mean().backward()
        optimizer.step()


def particles(sizes: random.Random) -> None:
    """Particles that are born and lost move in the field that a mesh's FFT gives them."""
    forebay.cupy.install()
    import cupy

    where = cupy.random.random((12_000_000, 3), cupy.float32)
    for step in range(60):
        side = 128 + 32 * (step // 10)
        cells = cupy.ravel_multi_index((where * side).astype(cupy.int32).T, (side,) * 3, mode="wrap")
        density = cupy.bincount(cells, minlength=side**3).reshape((side,) * 3).astype(cupy.float32)
        potential = cupy.fft.irfftn(cupy.fft.rfftn(density) / side)
        push = cupy.stack(
            [(potential - cupy.roll(potential, 1, axis)).ravel()[cells] for axis in range(3)], 1
        )
        stays = cupy.random.random(len(where), cupy.float32) > sizes.uniform(0, 0.1)
        born = cupy.random.random((sizes.randint(0, 2_500_000), 3), cupy.float32)
        where = cupy.concatenate([((where + push) % 1)[stays], born])


if __name__ == "__main__":
    {"experts": experts, "particles": particles}[sys.argv[1]](random.Random(1))
