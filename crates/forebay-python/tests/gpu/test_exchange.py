"""Arrays that pass between NumPy, PyTorch, CuPy and Forebay, and CuPy's allocations."""

import gc

import cupy
import forebay
import numpy as np
import pytest
import torch

MIB = 1 << 20
GATE = 400_000_000
DEVICE = forebay.Device("cuda:0")


class OnlyInterface:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@pytest.fixture(autouse=True)
def tidy():
    yield
    gc.collect()
    DEVICE.pool.limit = None
    DEVICE.pool.trim()


def test_copies_reach_existing_arrays_of_any_layout():
    array = np.arange(60 * 70, dtype=np.float32).reshape(60, 70)
    for destination in [
        torch.zeros(60, 70, device="cuda"),
        torch.zeros(140, 60, device="cuda")[::2].T,
        cupy.zeros((60, 70), np.float32)[::-1],
        OnlyInterface(cupy.zeros((70, 60), np.float32).T),
    ]:
        forebay.copy(destination, array)
        own = getattr(destination, "array", destination)
        back = np.zeros_like(array)
        forebay.copy(back, destination)
        assert own.tolist() == back.tolist() == array.tolist()


def test_tensors_that_are_more_than_their_memory_are_refused():
    ones = torch.ones(4, device="cuda")
    for tensor in [ones.clone().requires_grad_(), (ones * 1j).conj(), ones.to_sparse()]:
        with pytest.raises(BufferError):
            DEVICE.upload(tensor)


def test_a_copy_follows_the_producers_stream():
    back = np.zeros(MIB, np.float32)
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(MIB, device="cuda")
        torch.cuda._sleep(GATE)
        tensor += 3
        forebay.copy_batch([(back, tensor)])
    assert (back == 3).all()


@pytest.mark.parametrize("make_stream", [torch.cuda.default_stream, torch.cuda.Stream])
def test_a_consumers_stream_waits_for_the_buffer_and_its_memory_waits_for_that_stream(make_stream):
    stream, result = DEVICE.stream(), torch.zeros(16 * MIB, device="cuda")
    ones, buffer = stream.upload(np.ones(16 * MIB, np.float32)), stream.zeros(16 * MIB, np.float32)
    result.copy_(torch.zeros_like(result))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
        torch.cuda._sleep(GATE)
    forebay.copy(buffer, ones, stream=stream)
    with torch.cuda.stream(make_stream()):
        tensor = torch.from_dlpack(buffer)
        assert not stream.is_idle(), "the host waited"
        torch.cuda._sleep(GATE)
        result.copy_(tensor)
    del tensor, buffer
    later = [stream.zeros(16 * MIB, np.float32) for _ in range(3)]
    torch.cuda.synchronize()
    assert result.min().item() == 1 and len(later) == 3


def test_libraries_and_forebay_see_each_others_writes():
    buffer = DEVICE.upload(np.arange(6.0).reshape(2, 3))
    tensor, array = torch.as_tensor(OnlyInterface(buffer), device="cuda"), cupy.from_dlpack(buffer)
    torch.cuda._sleep(GATE)
    tensor += 1
    assert (
        buffer.numpy().tolist() == array.tolist() == cupy.asarray(buffer).tolist() == [[1, 2, 3], [4, 5, 6]]
    )

    halves = torch.arange(4, device="cuda", dtype=torch.bfloat16)
    assert torch.equal(torch.from_dlpack(DEVICE.upload(forebay.from_dlpack(halves))), halves)
    with pytest.raises(TypeError, match="bfloat16"):
        forebay.from_dlpack(halves).numpy()
    with pytest.raises(ValueError, match="no stream 0"):
        buffer.__dlpack__(stream=0)


def test_cupy_allocates_from_the_pool_and_recovers_from_running_out():
    before = DEVICE.pool.stats().live_bytes
    array = cupy.arange(MIB)
    assert DEVICE.pool.stats().live_bytes - before == array.nbytes and cupy.empty(0).size == 0
    assert cupy.get_default_memory_pool().total_bytes() == 0
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(1 << 42, np.uint8)
    assert int(cupy.sort(array[::-1])[5]) == 5


def test_cupy_streams_come_and_go_under_a_tight_limit():
    DEVICE.pool.limit = DEVICE.pool.stats().reserved_bytes + 300 * MIB
    for value in range(50):
        with cupy.cuda.Stream(non_blocking=True) if value % 3 else cupy.cuda.Stream.ptds:
            assert int(cupy.full(50 * MIB, value, np.int32)[::1000].max()) == value


def test_a_cupy_graph_keeps_its_temporaries_until_it_is_gone():
    x, stream = cupy.ones(8 * MIB, np.float32), cupy.cuda.Stream(non_blocking=True)
    (x * 2 + 1) * 3
    DEVICE.synchronize()
    before = DEVICE.pool.stats().live_bytes
    with stream:
        stream.begin_capture()
        y = (x * 2 + 1) * 3
        graph = stream.end_capture()
        DEVICE.pool.trim()
        others = [cupy.full(8 * MIB, 7, np.float32) for _ in range(6)]
        graph.launch()
        assert bool((y == 9).all()) and all(bool((other == 7).all()) for other in others)
    del graph, y, others
    # The driver tells of a graph's end from a thread of its own.
    for _ in range(1000):
        DEVICE.pool.trim()
        if DEVICE.pool.stats().live_bytes == before:
            return
        torch.cuda._sleep(GATE // 100)
    pytest.fail("the graph's memory was not given back")
