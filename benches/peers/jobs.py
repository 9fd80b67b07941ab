"""PyTorch jobs whose shapes vary, and one that takes turns with CuPy. It prints its figures as JSON.

Each allocator needs a process of its own: jobs.py {native,expandable,forebay}
"""

import hashlib
import json
import os
import random
import sys
import time
from collections.abc import Callable
from typing import Any

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
os.environ["PYTORCH_ALLOC_CONF"] = f"expandable_segments:{sys.argv[1:] == ['expandable']}"

import torch

nn, functional = torch.nn, torch.nn.functional
WORDS, WIDTH, HEADS, LAYERS = 50_304, 768, 12, 12
WARM_UP = 10
Step = Callable[[], Any]


def trained(model: Any, loss: Step) -> Step:
    optimizer = torch.optim.AdamW(model.cuda().parameters(), lr=1e-4)

    def step() -> Any:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        return value.detach()

    return step


def transformer() -> Any:
    def layer() -> Any:
        feed = [nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)]
        attend = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        return nn.ModuleList([attend, nn.Linear(WIDTH, WIDTH), nn.Sequential(*feed)])

    return nn.ModuleList(
        [nn.Embedding(WORDS, WIDTH), *(layer() for _ in range(LAYERS)), nn.Linear(WIDTH, WORDS)]
    )


def hidden(model: Any, tokens: Any, cache: dict[int, Any] | None = None) -> Any:
    x = model[0](tokens)
    for index, (attend, mix, feed) in enumerate(model[1:-1]):
        query, *past = attend(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        if cache is not None:
            earlier = cache.get(index, [new[:, :, :0] for new in past])
            past = cache[index] = [torch.cat(pair, 2) for pair in zip(earlier, past, strict=True)]
        seen = functional.scaled_dot_product_attention(query, *past, is_causal=tokens.shape[1] > 1)
        x = x + mix(seen.transpose(1, 2).flatten(2))
        x = x + feed(x)
    return x


def train_transformer(sizes: random.Random) -> tuple[Step, int]:
    model = transformer()

    def loss() -> Any:
        tokens = torch.randint(WORDS, (12, sizes.randint(128, 1024)), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            scores = model[-1](hidden(model, tokens[:, :-1]))
            return functional.cross_entropy(scores.flatten(0, 1), tokens[:, 1:].flatten())

    return trained(model, loss), 80


def train_graph_network(sizes: random.Random) -> tuple[Step, int]:
    model = nn.ModuleList(nn.ModuleList([nn.Linear(256, 256), nn.Linear(256, 1)]) for _ in range(3))

    def loss() -> Any:
        nodes = sizes.randint(20_000, 120_000)
        x = torch.randn(nodes, 256, device="cuda")
        sources, targets = torch.randint(nodes, (2, nodes * sizes.randint(6, 12)), device="cuda")
        for transform, score in model:
            x = transform(x)
            messages = x[sources]
            weights = score(messages + x[targets]).sigmoid()
            x = torch.zeros_like(x).index_add_(0, targets, messages * weights).relu()
        return x.square().mean()

    return trained(model, loss), 60


def generate(sizes: random.Random) -> tuple[Step, int]:
    model, cache, tokens, left = transformer().cuda().bfloat16(), dict[int, Any](), None, 0

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def step() -> Any:
        nonlocal tokens, left
        if left == 0:
            cache.clear()
            tokens = torch.randint(WORDS, (sizes.randint(48, 96), sizes.randint(300, 700)), device="cuda")
            left = sizes.randint(150, 250)
        tokens, left = model[-1](hidden(model, tokens, cache)[:, -1:]).argmax(-1), left - 1
        return tokens.sum()

    return step, 800


def measure(job: Callable[[random.Random], tuple[Step, int]]) -> dict[str, Any]:
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.manual_seed(0)
    step, steps = job(random.Random(1))
    results = [step() for _ in range(WARM_UP)]
    torch.cuda.synchronize()
    start = time.perf_counter()
    results += [step() for _ in range(steps)]
    torch.cuda.synchronize()
    seconds, stats = time.perf_counter() - start, torch.cuda.memory_stats()
    return {
        "step_ms": 1e3 * seconds / steps,
        "peak_live": stats["requested_bytes.all.peak"],
        "peak_reserved": stats["reserved_bytes.all.peak"],
        "results": hashlib.sha256(torch.stack(results).cpu().numpy().tobytes()).hexdigest(),
    }


def take_turns() -> str:
    import cupy

    tenth = torch.cuda.get_device_properties(0).total_memory // 10
    try:
        for value in range(1, 4):
            tensors = [torch.full((tenth // 2,), value, dtype=torch.uint8, device="cuda") for _ in range(12)]
            total = sum(int(tensor[-1]) for tensor in tensors)
            del tensors
            arrays = [cupy.full(3 * tenth, value, cupy.uint8) for _ in range(2)]
            total += sum(int(array[-1]) for array in arrays)
            del arrays
            if total != 14 * value:
                return "gives a wrong result"
    except (MemoryError, torch.cuda.OutOfMemoryError):
        return "runs out of memory"
    return "completes"


def main() -> None:
    if sys.argv[1] == "forebay":
        import forebay

        forebay.torch.install()
        forebay.cupy.install()
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    # It plans afresh for each shape, which would drown the allocator's share of a step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    jobs = {
        job.__name__.replace("_", " "): measure(job)
        for job in [train_transformer, train_graph_network, generate]
    }
    print(json.dumps({"jobs": jobs, "turns": take_turns()}))


if __name__ == "__main__":
    main()
