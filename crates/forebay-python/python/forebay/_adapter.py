"""Compiling `torch_allocator.cpp` against the installed PyTorch."""

import ctypes
import hashlib
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from . import _native

SOURCE = Path(__file__).with_name("torch_allocator.cpp")


def _command() -> list[str]:
    root = Path(torch.__file__).parent
    major = str(torch.version.cuda).split(".")[0]
    # CUDA's headers, from the wheels that PyTorch depends on, or else a toolkit. Only Triton's has `crt/`.
    wheels = [f"nvidia/cu{major}", "nvidia/cuda_runtime", "triton/backends/nvidia"]
    homes = [Path(folder, wheel) for wheel in wheels for folder in sys.path if folder]
    homes += [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")), Path(sys.prefix, "targets/x86_64-linux")]
    includes = [home / "include" for home in [root, *homes] if (home / "include").is_dir()]
    return [
        *shlex.split(os.environ.get("CXX", "c++")),
        *["-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility-inlines-hidden", str(SOURCE)],
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-isystem{folder}" for folder in includes),
        # They bring the CUDA runtime with them.
        *[f"-L{root / 'lib'}", "-lc10", "-lc10_cuda", "-ltorch_cuda"],
    ]


def _compile(command: list[str], library: Path) -> None:
    try:
        done = subprocess.run([*command, "-o", library], capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise _native.Error(f"PyTorch's adapter needs a C++ compiler, or CXX to name one: {error}") from None
    if done.returncode != 0:
        raise _native.Error(
            f"the adapter does not compile against PyTorch {torch.__version__}:\n{done.stderr}"
        )


def load() -> ctypes.CDLL:
    """The adapter, which is compiled unless it is in the cache that kernels use too."""
    if sys.platform != "linux":
        raise _native.Error("Forebay can be PyTorch's allocator only on Linux")
    command = _command()
    inputs = repr([torch.__version__, torch.version.git_version, command, SOURCE.read_bytes()])
    name = f"torch-{hashlib.sha256(inputs.encode()).hexdigest()[:32]}.so"
    # The adapter finds Forebay's calls among the process's global symbols.
    ctypes.CDLL(_native.__file__, ctypes.RTLD_GLOBAL)
    cache = _native.cache_folder()
    if cache is not None and (cache / name).exists():
        return _open(cache / name)
    try:
        if cache is not None:
            cache.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=cache)
    except OSError:
        cache, scratch = None, tempfile.TemporaryDirectory()
    with scratch as folder:
        library = Path(folder, name)
        _compile(command, library)
        # Other processes see it only once it is whole.
        return _open(library if cache is None else library.replace(cache / name))


def _open(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    library.forebay_torch_install.restype = ctypes.c_bool
    return library
