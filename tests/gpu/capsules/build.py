"""Compile the C++ programs for Hopper, which needs no GPU: `python -m tests.gpu.capsules.build FOLDER`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import toolkit

HERE = Path(__file__).parent
LIBRARY, UNCHANGED = "steps.so", "unchanged"


def build(nvcc: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    programs = {LIBRARY: ("steps.cu", "-shared", "-Xcompiler=-fPIC"), UNCHANGED: ("unchanged.cu",)}

    def compile_one(name: str) -> None:
        source, *flags = programs[name]
        toolkit.compile_cuda(nvcc, HERE / source, folder / name, "-g", *flags, arch="sm_90")

    with ThreadPoolExecutor() as pool:
        list(pool.map(compile_one, programs))


if __name__ == "__main__":
    build(toolkit.find_nvcc() or sys.exit("nvcc is not installed"), Path(sys.argv[1]).resolve())
