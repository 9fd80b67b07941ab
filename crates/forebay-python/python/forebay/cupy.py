"""Forebay as CuPy's allocator."""

import functools
import gc
from collections.abc import Callable
from typing import Any

from ._native import CupyBlock, Device, Error, OutOfMemoryError

_allocator: Callable[[int], Any] | None = None


def install() -> None:
    """Make CuPy allocate from each device's shared pool. Call it while CuPy has no array."""
    global _allocator
    import cupy

    if _allocator is not None and cupy.cuda.get_allocator() is _allocator:
        return
    if cupy.cuda.runtime.is_hip:
        raise Error("Forebay needs a CuPy that was built for CUDA")
    own_pool = cupy.get_default_memory_pool()
    if own_pool.used_bytes() > 0:
        raise Error("it is too late: call forebay.cupy.install() before CuPy makes an array")
    own_pool.free_all_blocks()
    _allocator = _allocator_for(cupy.cuda)
    cupy.cuda.set_allocator(_allocator)


def _allocator_for(cuda: Any) -> Callable[[int], Any]:
    current_device, current_stream = cuda.runtime.getDevice, cuda.get_current_stream
    pointer, memory = cuda.MemoryPointer, cuda.UnownedMemory

    @functools.cache
    def blocks_of(index: int) -> Callable[[int], CupyBlock]:
        return functools.partial(CupyBlock, Device(f"cuda:{index}"), lambda: current_stream(index).ptr)

    def allocate(nbytes: int) -> Any:
        index = current_device()
        try:
            block = blocks_of(index)(nbytes)
        except OutOfMemoryError:
            # Arrays in reference cycles may hold the memory.
            gc.collect()
            try:
                block = blocks_of(index)(nbytes)
            except OutOfMemoryError as error:
                pool = Device(f"cuda:{index}").pool
                raise cuda.memory.OutOfMemoryError(
                    nbytes, pool.stats().live_bytes, pool.limit or 0
                ) from error
        return pointer(memory(block.address, nbytes, block, index), 0)

    return allocate
