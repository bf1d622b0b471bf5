"""Find NVIDIA's tools and run GPU programs under a time limit. The hardware tests use this too."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

PUSHTRACE = [sys.executable, "-m", "pushtrace"]

# Each of these would otherwise write under the home folder or /tmp, which another user may own.
_SCRATCH_VARIABLES = (
    "CUDA_CACHE_PATH",
    "NSYS_TMPDIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "TMPDIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TRITON_HOME",
    "XDG_CACHE_HOME",
)
_running: set[subprocess.Popen] = set()


class ProgramError(Exception):
    """A program could not be built, or did not do its job."""


def find_nvcc() -> str | None:
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def find_nsys() -> str | None:
    """Nsight Systems, or else the copy inside Nsight Compute, which records but makes no report."""
    bundled = sorted(Path("/opt/nvidia/nsight-compute").glob("*/host/target-linux-x64/nsys"))
    return shutil.which("nsys") or (str(bundled[-1]) if bundled else None)


@cache
def find_python_with(*modules: str) -> str | None:
    """An interpreter that has these modules. pushtrace's own environment seldom holds the frameworks."""
    probe = "import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))"
    for python in (sys.executable, shutil.which("python3")):
        if python and subprocess.run([python, "-c", probe, *modules], check=False).returncode == 0:
            return python
    return None


def compile_cuda(nvcc: str, source: Path, program: Path) -> None:
    flags = ["-O2", "-std=c++17", "-arch=native", "-cudart=static", "-Xcompiler=-pthread"]
    built = subprocess.run(
        [nvcc, *flags, source, "-o", program],
        env={**os.environ, "TMPDIR": str(program.parent)},
        capture_output=True,
        text=True,
        check=False,
    )
    if built.returncode != 0:
        raise ProgramError(f"nvcc failed on {source.name}:\n{built.stdout}{built.stderr}")


def under_pushtrace(mode: str, trace: Path) -> list[str]:
    return [*PUSHTRACE, "record", "-o", str(trace), "--mode", mode, "--"]


def under_nsys(nsys: str, report: Path) -> list[str]:
    return [nsys, "profile", "--trace=cuda", "--sample=none", "--cpuctxsw=none", f"--output={report}"]


def scratch_environment(scratch: Path) -> dict[str, str]:
    scratch.mkdir(parents=True, exist_ok=True)
    return dict.fromkeys(_SCRATCH_VARIABLES, str(scratch))


def run_limited(
    command: Sequence[str], folder: Path, limit_s: float, environment: Mapping[str, str]
) -> int | None:
    """Run a command, leaving `stdout` and `stderr` in the folder. Return its status, or None if time ran out.

    Files, unlike pipes, cannot keep us waiting for a daemon that the command left behind.
    """
    with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env={**os.environ, **environment},
            process_group=0,
        )
    _running.add(process)
    try:
        return process.wait(limit_s)
    except subprocess.TimeoutExpired:
        return None
    finally:
        _kill(process)
        process.wait()
        _running.discard(process)


def kill_running() -> None:
    """End what `run_limited` is waiting for on other threads."""
    for process in list(_running):
        _kill(process)


def _kill(process: subprocess.Popen) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
