"""Compile the built-in kernels to the PTX that the CUDA back end embeds.

NVRTC is pinned to 12.0 in requirements.txt, so every driver from 12.0 on accepts the result.
"""

import argparse
import ctypes
import importlib.metadata
import sys
from pathlib import Path

KERNELS = Path(__file__).resolve().parent.parent / "crates" / "forebay-hal" / "kernels"
PRELUDE = KERNELS / "forebay_kernel.h"
OPTIONS = [b"--gpu-architecture=compute_50", b"--std=c++17"]


def load_nvrtc() -> ctypes.CDLL:
    wheel = importlib.metadata.distribution("nvidia-cuda-nvrtc-cu12")
    libraries = Path(str(wheel.locate_file("nvidia/cuda_nvrtc/lib")))
    # NVRTC opens its built-ins by bare name, which finds them only if they are already loaded.
    ctypes.CDLL(str(libraries / "libnvrtc-builtins.so.12.0"))
    return ctypes.CDLL(str(libraries / "libnvrtc.so.12"))


def read_output(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, kind: str) -> str:
    size = ctypes.c_size_t()
    nvrtc[f"nvrtcGet{kind}Size"](program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    nvrtc[f"nvrtcGet{kind}"](program, text)
    return text.value.decode()


def compile_to_ptx(source: Path) -> str:
    nvrtc = load_nvrtc()
    program = ctypes.c_void_p()
    text, name = (
        ctypes.pointer(ctypes.c_char_p(part)) for part in (PRELUDE.read_bytes(), PRELUDE.name.encode())
    )
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), source.name.encode(), 1, text, name)
    options = (ctypes.c_char_p * len(OPTIONS))(*OPTIONS)
    if nvrtc.nvrtcCompileProgram(program, len(OPTIONS), options) != 0:
        sys.exit(f"{source} does not compile:\n{read_output(nvrtc, program, 'ProgramLog')}")
    return read_output(nvrtc, program, "PTX")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the PTX is stale, and write nothing")
    check = parser.parse_args().check
    ptx, target = compile_to_ptx(KERNELS / "builtin.cu"), KERNELS / "builtin.ptx"
    if not check:
        target.write_text(ptx, encoding="utf-8")
    elif target.read_text(encoding="utf-8") != ptx:
        sys.exit(f"{target} is stale: run tools/generate_ptx.py")


if __name__ == "__main__":
    main()
