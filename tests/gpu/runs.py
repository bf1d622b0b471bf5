"""The workloads, and a pool that runs each one once in each setting and keeps what it left."""

import json
import os
import re
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pytest

import pushtrace
from benchmarks import toolkit
from tests.gpu.recorded import Recorded, read_recording

SOURCES = Path(__file__).parent / "workloads"
MODES = os.environ.get("PUSHTRACE_TEST_MODES", "trap,relay").split(",")


@dataclass(frozen=True)
class Workload:
    source: Path
    modules: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    profiled: bool = False
    # The lines of output that hold results. Profilers add lines of their own.
    result_pattern: str = r"digest .*"

    @property
    def limit_s(self) -> int:
        return 100 if self.modules else 40  # a framework's first import, from a cold disk, is slow


# Slowest first, which is the order in which they start.
WORKLOADS = {
    "pytorch_profiled": Workload(SOURCES / "pytorch_training.py", ("torch",), profiled=True),
    "pytorch": Workload(SOURCES / "pytorch_training.py", ("torch",)),
    "triton": Workload(SOURCES / "triton_kernels.py", ("torch", "triton")),
    "jax": Workload(SOURCES / "jax_training.py", ("jax",)),
    "runtime_calls": Workload(SOURCES / "runtime_calls.cu"),
    "racing": Workload(SOURCES / "racing_threads.cu"),
    "racing_many_channels": Workload(
        SOURCES / "racing_threads.cu",
        environment={"CUDA_DEVICE_MAX_CONNECTIONS": "32", "CUDA_SCALE_LAUNCH_QUEUES": "4x"},
    ),
    "device_graph": Workload(SOURCES / "device_graph.cu"),
    "demo": Workload(
        Path(pushtrace.__file__).parent / "capture" / "demo_workload.py", result_pattern=r"Scaled .*"
    ),
}


@dataclass(frozen=True)
class RunName:
    """A workload and the tools around it, outermost first: "nsys" or a mode."""

    workload: str
    tools: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "-".join([self.workload, *(self.tools or ["plain"])])


@dataclass
class Run:
    """A finished run, read from its folder."""

    name: RunName
    folder: Path

    def require_success(self) -> None:
        status = json.loads((self.folder / "status.json").read_text())["status"]
        if status != 0:
            ending = "ran past its time limit" if status is None else f"ended with status {status}"
            output = self.output("stdout")[-1000:] + self.output("stderr")[-3000:]
            pytest.fail(f"{self.name} {ending}:\n{output}", pytrace=False)

    def output(self, stream: str) -> str:
        return (self.folder / stream).read_text(errors="replace")

    @property
    def results(self) -> list[str]:
        self.require_success()
        lines = re.findall(WORKLOADS[self.name.workload].result_pattern, self.output("stdout"))
        assert lines, f"{self.name} printed no result"
        return lines

    @cached_property
    def recorded(self) -> Recorded:
        self.require_success()
        return read_recording(self.folder / "trace")

    @property
    def profile(self) -> dict:
        return json.loads((self.folder / "profile.json").read_text())


class UnavailableError(Exception):
    """This machine lacks something that the run needs."""


class Runs:
    """Runs by name. With no `scratch` folder nothing is started, and `folder` holds earlier runs."""

    def __init__(self, folder: Path, scratch: Path | None) -> None:
        self._folder = folder
        self._scratch = scratch
        self._runs: dict[RunName, Future[Run]] = {}
        self._build_locks = {workload.source: threading.Lock() for workload in WORKLOADS.values()}
        # A run in relay keeps two cores busy, and the tests read recordings on another.
        jobs = max(1, min(7, (len(os.sched_getaffinity(0)) - 1) // 2))
        self._pool = ThreadPoolExecutor(int(os.environ.get("PUSHTRACE_TEST_JOBS", jobs)))

    def start(self, name: RunName) -> Future[Run]:
        if name not in self._runs:
            self._runs[name] = self._pool.submit(self._execute if self._scratch else self._find, name)
        return self._runs[name]

    def get(self, name: RunName) -> Run:
        try:
            return self.start(name).result()
        except UnavailableError as error:
            pytest.skip(str(error))

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        toolkit.kill_running()
        self._pool.shutdown()

    def _find(self, name: RunName) -> Run:
        if not (self._folder / str(name) / "status.json").exists():
            raise UnavailableError(f"{name} is not among the runs in {self._folder}")
        return Run(name, self._folder / str(name))

    def _execute(self, name: RunName) -> Run:
        workload = WORKLOADS[name.workload]
        folder = self._folder / str(name)
        command = [word for tool in name.tools for word in self._wrapper(tool, folder)]
        command += self._program(workload)
        if workload.profiled:
            command += ["--profile", str(folder / "profile.json")]
        # No cache is shared, so that each run compiles and loads the same things as its peers.
        environment = toolkit.scratch_environment(self._scratch / str(name)) | workload.environment

        folder.mkdir()
        start = time.monotonic()
        status = toolkit.run_limited(command, folder, workload.limit_s, environment)
        outcome = {"command": command, "status": status, "seconds": round(time.monotonic() - start, 1)}
        (folder / "status.json").write_text(json.dumps(outcome) + "\n")
        return Run(name, folder)

    @staticmethod
    def _wrapper(tool: str, folder: Path) -> list[str]:
        if tool != "nsys":
            return toolkit.under_pushtrace(tool, folder / "trace")
        if not (nsys := toolkit.find_nsys()):
            raise UnavailableError("Nsight Systems is not installed")
        return toolkit.under_nsys(nsys, folder / "nsys")

    def _program(self, workload: Workload) -> list[str]:
        if workload.source.suffix == ".py":
            python = toolkit.find_python_with(*workload.modules) if workload.modules else sys.executable
            if not python:
                raise UnavailableError(f"no Python here has {' and '.join(workload.modules)}")
            return [python, str(workload.source)]

        if not (nvcc := toolkit.find_nvcc()):
            raise UnavailableError("nvcc is not installed")
        program = self._scratch / workload.source.stem
        with self._build_locks[workload.source]:
            if not program.exists():
                toolkit.compile_cuda(nvcc, workload.source, program)
        return [str(program)]


def case(*names: RunName) -> object:
    """A test's parameters, one for each run that it reads. The last one names the case."""
    return pytest.param(*names, id=str(names[-1]))


def recorded_runs(*workloads: str) -> list[RunName]:
    return [RunName(workload, (mode,)) for workload in workloads for mode in MODES]
