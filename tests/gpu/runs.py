"""A pool that runs each workload once in each setting, keeps what it left, and asks pushtrace about that."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest

from benchmarks import toolkit
from tests.gpu.catalog import CATALOG, WORKLOADS
from tests.gpu.programs import Programs, UnavailableError
from tests.gpu.recorded import Recorded, read_recording

__all__ = [
    "MODES",
    "WORKLOADS",
    "Question",
    "Run",
    "RunName",
    "Runs",
    "case",
    "needs_the_gpu",
    "recorded_runs",
    "usual_run",
]

REPOSITORY = Path(__file__).parents[2]
needs_the_gpu = pytest.mark.skipif(
    "PUSHTRACE_TEST_RUNS" in os.environ, reason="it needs the GPU, not runs that were kept"
)
MODES = os.environ.get("PUSHTRACE_TEST_MODES", "trap,relay,watch").split(",")
USUAL_MODE = "relay" if "relay" in MODES else MODES[0]
ANSWER_LIMIT_S = 60


@dataclass(frozen=True)
class RunName:
    """A workload and the tools around it, outermost first.

    A tool is a mode, "nsys", "mpirun", "cupti" (our kernel log), or "again", which only names a second run.
    """

    workload: str
    tools: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "-".join([self.workload, *(self.tools or ["plain"])])

    @property
    def mode(self) -> str | None:
        return next((tool for tool in self.tools if tool in MODES), None)

    @property
    def start_order(self) -> tuple:
        return list(CATALOG).index(self.workload), self.tools


class Question(tuple[str | RunName, ...]):
    """The words of a pushtrace command, in which a run's name stands for its recording."""

    @property
    def runs(self) -> list[RunName]:
        return [word for word in self if isinstance(word, RunName)]

    def __str__(self) -> str:
        return "+".join(map(str, self.runs))


@dataclass
class Run:
    """A finished run, read from its folder."""

    name: RunName
    folder: Path

    @property
    def trace(self) -> Path:
        return self.folder / "trace"

    @property
    def failure(self) -> str | None:
        status = json.loads((self.folder / "status.json").read_text())["status"]
        if status == 0:
            return None
        ending = "ran past its time limit" if status is None else f"ended with status {status}"
        return f"{self.name} {ending}:\n{self.output('stdout')[-1000:]}{self.output('stderr')[-3000:]}"

    def require_success(self) -> None:
        if failure := self.failure:
            pytest.fail(failure, pytrace=False)

    def output(self, stream: str) -> str:
        return (self.folder / stream).read_text(errors="replace")

    @property
    def results(self) -> list[str]:
        self.require_success()
        lines = re.findall(CATALOG[self.name.workload].result_pattern, self.output("stdout"))
        assert lines, f"{self.name} printed no result"
        return lines

    @cached_property
    def recorded(self) -> Recorded:
        self.require_success()
        return read_recording(self.trace)

    @property
    def profile(self) -> dict:
        return json.loads(self.output("profile.json"))

    @property
    def seen(self) -> dict:
        """What the run's driver saved."""
        self.require_success()
        return json.loads(self.output("seen.json"))

    def _cupti_records(self, key: str) -> list[dict]:
        self.require_success()
        return [each for each in map(json.loads, self.output("kernels.jsonl").splitlines()) if key in each]

    @property
    def cupti_kernels(self) -> list[dict]:
        return self._cupti_records("grid")

    @property
    def cupti_copies(self) -> list[dict]:
        return self._cupti_records("bytes")


class Runs:
    """Runs by name. With no `scratch` folder nothing is started, and `folder` holds earlier runs."""

    def __init__(self, folder: Path, scratch: Path | None) -> None:
        self._folder = folder
        self._scratch = scratch
        self._programs = Programs(scratch or folder)
        self._runs: dict[RunName, Future[Run]] = {}
        self._answers: dict[Question, Future[subprocess.CompletedProcess]] = {}
        # Most of a run is an import on one core, but relay takes a second, and the tests read on others.
        cores = len(os.sched_getaffinity(0))
        jobs = int(os.environ.get("PUSHTRACE_TEST_JOBS", max(1, min(12, cores * 3 // 4))))
        self._pool = ThreadPoolExecutor(jobs)
        self._readers = ThreadPoolExecutor(max(2, cores // 4))

    def start(self, name: RunName) -> Future[Run]:
        if name in self._runs:
            return self._runs[name]
        if self._scratch:
            others = [
                run
                for other, run in self._runs.items()
                if other.workload != name.workload or CATALOG[name.workload].runs_alone
            ]
            self._runs[name] = self._pool.submit(self._execute, name, others)
        else:
            self._runs[name] = self._pool.submit(self._find, name)
        return self._runs[name]

    def ask(self, question: Question) -> Future[subprocess.CompletedProcess]:
        if question not in self._answers:
            runs = {name: self.start(name) for name in question.runs}
            self._answers[question] = self._readers.submit(_answer, question, runs)
        return self._answers[question]

    def get(self, name: RunName) -> Run:
        try:
            return self.start(name).result()
        except UnavailableError as error:
            pytest.skip(str(error))

    def answer(self, question: Question) -> subprocess.CompletedProcess:
        for name in question.runs:
            self.get(name).require_success()
        return self.ask(question).result()

    def close(self) -> None:
        for pool in (self._pool, self._readers):
            pool.shutdown(wait=False, cancel_futures=True)
        toolkit.kill_running()
        for pool in (self._pool, self._readers):
            pool.shutdown()

    def _find(self, name: RunName) -> Run:
        if not (self._folder / str(name) / "status.json").exists():
            raise UnavailableError(f"{name} is not among the runs in {self._folder}")
        return Run(name, self._folder / str(name))

    def _execute(self, name: RunName, earlier: list[Future[Run]]) -> Run:
        workload = CATALOG[name.workload]
        folder = self._folder / str(name)
        command = self._command(name, folder)
        # No cache is shared, so that each run compiles and loads the same things as its peers.
        environment = toolkit.scratch_environment(self._scratch / str(name)) | workload.environment
        if "cupti" in name.tools:
            environment["CUDA_INJECTION64_PATH"] = self._programs.kernel_log()
            environment["KERNEL_LOG"] = str(folder / "kernels.jsonl")
        if workload.driver:
            search = [str(REPOSITORY), os.environ.get("PYTHONPATH")]
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, search))
        if workload.wants_quiet or workload.runs_alone:
            wait(earlier)

        folder.mkdir()
        start = time.monotonic()
        status = toolkit.run_limited(command, folder, workload.limit_s, environment)
        outcome = {"command": command, "status": status, "seconds": round(time.monotonic() - start, 1)}
        (folder / "status.json").write_text(json.dumps(outcome) + "\n")
        return Run(name, folder)

    def _command(self, name: RunName, folder: Path) -> list[str]:
        workload = CATALOG[name.workload]
        if workload.driver:
            wrappers = [
                sys.executable,
                "-m",
                f"tests.gpu.drivers.{workload.driver}",
                str(folder),
                name.mode or "",
            ]
        else:
            wrappers = [word for tool in name.tools for word in _wrapper(tool, name, folder)]
        arguments = [argument.format(folder=folder) for argument in workload.arguments]
        return [*wrappers, *self._programs.command_of(workload), *arguments]


def _wrapper(tool: str, name: RunName, folder: Path) -> list[str]:
    workload = CATALOG[name.workload]
    if tool == "nsys":
        if not (nsys := toolkit.find_nsys()):
            raise UnavailableError("Nsight Systems is not installed")
        return toolkit.under_nsys(nsys, folder / "nsys")
    if tool == "mpirun":
        if not shutil.which("mpirun") or os.geteuid() == 0:
            raise UnavailableError("this needs mpirun, and a user other than root")
        return ["mpirun", "-np", "2"]
    if tool in MODES:
        return toolkit.under_pushtrace(tool, folder / workload.trace, *workload.record_options)
    return []


def _answer(question: Question, runs: dict[RunName, Future[Run]]) -> subprocess.CompletedProcess:
    words = [str(runs[word].result().trace) if word in runs else word for word in question]
    command = [*toolkit.PUSHTRACE, *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=ANSWER_LIMIT_S, check=False)


def case(*names: RunName) -> object:
    """A test's parameters, one for each run that it reads. The last one names the case."""
    return pytest.param(*names, id=str(names[-1]))


def recorded_runs(*workloads: str) -> list[RunName]:
    return [
        RunName(workload, (mode,))
        for workload in workloads
        for mode in MODES
        if mode != "watch" or CATALOG[workload].watched
    ]


def usual_run(workload: str, *inner_tools: str) -> RunName:
    """For what does not depend on the mode."""
    return RunName(workload, (USUAL_MODE, *inner_tools))
