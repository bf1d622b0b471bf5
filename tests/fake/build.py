"""Compiles the fake driver and its programs with the system's `cc`."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

SOURCES = Path(__file__).parent
FLAGS = ["-std=c11", "-D_GNU_SOURCE", "-O1", "-g", "-pthread", "-Wall", "-Wextra", "-Wshadow", "-Werror"]
SHARED = ["-shared", "-fPIC", "-fvisibility=hidden"]


class Build:
    """One folder of built files. The driver is built at once, and each program when first asked for."""

    def __init__(self, folder: Path, extra_flags: Sequence[str] = ()) -> None:
        self.folder = folder
        self._flags = [*FLAGS, f"-I{SOURCES / 'include'}", f"-Wl,-rpath,{folder}", *extra_flags]
        self.module = self._library("libfake-nvidia.so", "module")
        self.libcuda = self._library("libcuda.so.1", "libcuda", self.module)

    def program(self, name: str) -> Path:
        """`programs/NAME.c`, which depends on libcuda only if it calls it directly."""
        return self._compile(
            name, SOURCES / "programs" / f"{name}.c", "-Wl,--as-needed", self.libcuda, "-ldl"
        )

    def variant(self, name: str, flag: str) -> Path:
        """`programs/NAME.c` with one more flag, and without libcuda."""
        return self._compile(name + flag.replace("=", "-"), flag, SOURCES / "programs" / f"{name}.c")

    def preload(self, name: str) -> Path:
        """`preloads/NAME.c` as a shared library."""
        return self._compile(f"{name}.so", *SHARED, SOURCES / "preloads" / f"{name}.c", "-ldl")

    def _library(self, name: str, folder: str, *needed: Path) -> Path:
        sources = sorted((SOURCES / folder).glob("*.c"))
        return self._compile(name, *SHARED, f"-Wl,-soname,{name}", "-Wl,-Bsymbolic", *sources, *needed)

    def _compile(self, name: str, *inputs: str | Path) -> Path:
        output = self.folder / name
        if not output.exists():
            command = ["cc", *self._flags, "-o", output, *inputs]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                raise RuntimeError(f"cannot build {name}:\n{done.stderr}")
        return output
