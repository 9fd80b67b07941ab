import gc
import subprocess
import sys

import cupy
import forebay
import pytest
import torch

MIB = 1 << 20
# About 0.2 s of spinning on the device.
GATE = 400_000_000
POOL = forebay.Device("cuda:0").pool


@pytest.fixture(autouse=True)
def tidy():
    yield
    gc.collect()
    torch.cuda.set_per_process_memory_fraction(1.0)
    torch.cuda.empty_cache()


def run(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)


def read_after_free(reader, record):
    """What a gated stream reads from a tensor that is freed, and whose memory is wanted again, meanwhile."""
    result = torch.ones(16 * MIB, device="cuda").clone()
    tensor = torch.full((16 * MIB,), 1.0, device="cuda")
    reader.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(reader):
        torch.cuda._sleep(GATE)
        result.copy_(tensor)
    record(tensor, reader)
    del tensor
    later = [torch.full((16 * MIB,), 2.0, device="cuda") for _ in range(4)]
    torch.cuda.synchronize()
    del later
    return result.max().item()


@pytest.mark.parametrize("is_external", [False, True])
def test_record_stream_keeps_memory_from_reuse_and_without_it_the_data_is_lost(is_external):
    owner = cupy.cuda.Stream(non_blocking=True)
    reader = torch.cuda.ExternalStream(owner.ptr) if is_external else torch.cuda.Stream()
    assert read_after_free(reader, torch.Tensor.record_stream) == 1
    torch.cuda.empty_cache()
    assert read_after_free(reader, lambda tensor, stream: None) == 2


def test_a_tensor_freed_under_the_stream_that_uses_it_goes_to_no_third_stream_early():
    maker, third, result = torch.cuda.Stream(), torch.cuda.Stream(), torch.zeros(64 * MIB, device="cuda")
    with torch.cuda.stream(maker):
        tensor = torch.ones(64 * MIB, device="cuda")
    torch.cuda.synchronize()
    POOL.limit = POOL.stats().reserved_bytes
    torch.cuda._sleep(GATE)
    result.copy_(tensor)
    del tensor
    with torch.cuda.stream(third):
        torch.full((64 * MIB,), 2.0, device="cuda")
    assert result.max().item() == 1


def test_a_captured_graph_that_allocates_keeps_its_memory_and_gives_it_back():
    x, side, graph = torch.ones(8 * MIB, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    before = POOL.stats().live_bytes
    with torch.cuda.graph(graph):
        doubled = x * 2
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            squared = doubled * doubled
        doubled.record_stream(side)
        del doubled
        y = (x + 1) * 3
        torch.cuda.current_stream().wait_stream(side)
        y = y + squared
        del squared
    torch.cuda.empty_cache()
    others = [torch.full((8 * MIB,), 7.0, device="cuda") for _ in range(8)]
    for value in [1, 5]:
        x.fill_(value)
        graph.replay()
        assert (y == (value + 1) * 3 + 4 * value**2).all()
    assert all((other == 7).all() for other in others)
    del graph, y, others
    torch.cuda.empty_cache()
    assert POOL.stats().live_bytes - before < MIB


def test_a_graphed_training_step_matches_the_eager_one():
    torch.manual_seed(0)
    make = lambda: torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))  # noqa: E731
    eager, graphed, x = make().cuda(), make().cuda(), torch.randn(32, 64, device="cuda")
    graphed.load_state_dict(eager.state_dict())
    graphed = torch.cuda.make_graphed_callables(graphed, (x.clone(),))
    for scale in [1, 2, 3]:
        for model in [eager, graphed]:
            # A graph's gradients are its own memory, so they cannot accumulate.
            model.zero_grad()
            model(x * scale).square().mean().backward()
        torch.testing.assert_close(*([p.grad for p in model.parameters()] for model in [eager, graphed]))


def test_running_out_during_a_capture_leaves_the_capture_valid():
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(torch.cuda.OutOfMemoryError):
            torch.empty(torch.cuda.get_device_properties(0).total_memory, dtype=torch.uint8, device="cuda")
        y = x + 1
    graph.replay()
    assert y.tolist() == [2] * 4


def test_the_fraction_limits_and_running_out_is_recoverable():
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(0.1)
    assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(0.1)
    held = torch.empty(int(total * 0.06), dtype=torch.uint8, device="cuda")
    failures = torch.cuda.memory_stats()["num_ooms"]
    with pytest.raises(torch.cuda.OutOfMemoryError, match=r"CUDA out of memory.*limit"):
        torch.empty_like(held)
    del held
    assert torch.ones(int(total * 0.09), dtype=torch.uint8, device="cuda")[-1] == 1
    assert torch.cuda.memory_stats()["num_ooms"] == failures + 1


def test_statistics_count_pytorchs_tensors_and_empty_cache_gives_memory_back():
    torch.cuda.reset_peak_memory_stats()
    before, free = torch.cuda.memory_allocated(), torch.cuda.mem_get_info()[0]
    tensor, array = torch.empty(256 * MIB, device="cuda"), cupy.empty(MIB)
    assert torch.cuda.memory_allocated() - before == tensor.nbytes
    assert torch.accelerator.memory_allocated() == torch.cuda.memory_allocated()
    assert torch.cuda.memory_reserved() == POOL.stats().reserved_bytes >= tensor.nbytes + array.nbytes
    assert tensor.data_ptr() in [segment["address"] for segment in torch.cuda.memory_snapshot()]
    del tensor, array
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, before + 1024 * MIB)
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info()[0] >= free - 64 * MIB
    assert (
        "Allocated memory" in torch.cuda.memory_summary() and torch.cuda.get_allocator_backend() == "forebay"
    )


def test_cudnn_benchmark_gives_the_same_convolution():
    convolve, x = torch.nn.Conv2d(32, 64, 3).cuda(), torch.randn(16, 32, 64, 64, device="cuda")
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        found = convolve(x)
        found.sum().backward()
    torch.testing.assert_close(found.cpu(), convolve.cpu()(x.cpu()), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiled_functions_match_eager_ones(mode):
    def function(x, flag):
        y = x.sin() * 2
        torch._dynamo.graph_break()
        return (y + 1 if flag else y * y).cos()

    torch._dynamo.reset()
    compiled = torch.compile(function, mode=mode)
    # A new branch after replays makes the graph tree restore a checkpoint.
    for flag in [True] * 4 + [False] * 4 + [True, False]:
        x = torch.randn(1000, 100, device="cuda")
        torch.compiler.cudagraph_mark_step_begin()
        torch.testing.assert_close(compiled(x, flag), function(x, flag))
    if mode == "reduce-overhead":
        assert torch._inductor.cudagraph_trees.get_manager(0).debug_checkpointing_counter > 0
    torch._dynamo.reset()


def test_a_mem_pool_and_the_raw_calls_work():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = torch.ones(MIB, device="cuda")
    assert [segment["address"] for segment in pool.snapshot()] == [tensor.data_ptr()] and tensor.sum() == MIB
    torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(100))
    with pytest.raises(RuntimeError, match="no such block"):
        torch.cuda.caching_allocator_delete(12345)


def test_the_profiler_sees_allocations():
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        torch.empty(MIB, device="cuda")
    assert any(event.device_memory_usage == 4 * MIB for event in profile.events())


def test_data_loader_workers_feed_the_device():
    kept, data = torch.ones(9, device="cuda"), torch.utils.data.TensorDataset(torch.arange(64.0))
    loader = torch.utils.data.DataLoader(
        data, 8, num_workers=2, pin_memory=True, multiprocessing_context="fork"
    )
    assert sum(batch.cuda(non_blocking=True).sum() for (batch,) in loader) + kept.sum() == 2016 + 9


def test_what_cannot_work_says_so():
    with pytest.raises(NotImplementedError, match="another process"):
        torch.ones(1, device="cuda").untyped_storage()._share_cuda_()
    with pytest.raises(NotImplementedError, match="memory history"):
        torch.cuda.memory._record_memory_history()


def test_installing_too_late_says_so_and_a_process_exits_cleanly():
    done = run(
        "import cupy, forebay, torch, pytest\n"
        "kept = torch.ones(1, device='cuda'), cupy.ones(1)\n"
        "for library in forebay.torch, forebay.cupy:\n"
        "    with pytest.raises(forebay.Error, match='too late'): library.install()"
    )
    assert done.returncode == 0, done.stderr
    done = run(
        "import cupy, forebay, torch\n"
        "forebay.torch.install(); forebay.cupy.install()\n"
        "x, array, graph = torch.ones(64, 64, device='cuda'), cupy.ones(9), torch.cuda.CUDAGraph()\n"
        "with torch.cuda.graph(graph): y = x + x\n"
        "lent = torch.from_dlpack(forebay.Device().zeros(9)), x @ x\n"
        "graph.replay(); torch.cuda._sleep(10**8)"
    )
    assert (done.returncode, done.stderr) == (0, "")
