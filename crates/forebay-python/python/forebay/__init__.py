"""Forebay: one GPU memory pool under PyTorch and CuPy, and fast copies to and from NumPy."""

from . import cupy as cupy
from . import torch as torch
from ._native import (
    Buffer,
    Device,
    Error,
    Event,
    OutOfMemoryError,
    Pool,
    PoolStats,
    Stream,
    __version__,
    copy,
    copy_batch,
    devices,
    from_dlpack,
)

__all__ = [
    "Buffer",
    "Device",
    "Error",
    "Event",
    "OutOfMemoryError",
    "Pool",
    "PoolStats",
    "Stream",
    "__version__",
    "copy",
    "copy_batch",
    "devices",
    "from_dlpack",
]
