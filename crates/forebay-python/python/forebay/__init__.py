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
    PoolReport,
    PoolStats,
    Stream,
    __version__,
    copy,
    copy_batch,
    devices,
    from_dlpack,
    report,
    start_trace,
    stop_trace,
)

__all__ = [
    "Buffer",
    "Device",
    "Error",
    "Event",
    "OutOfMemoryError",
    "Pool",
    "PoolReport",
    "PoolStats",
    "Stream",
    "__version__",
    "copy",
    "copy_batch",
    "devices",
    "from_dlpack",
    "report",
    "start_trace",
    "stop_trace",
]
