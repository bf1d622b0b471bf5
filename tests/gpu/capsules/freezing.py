"""Freeze and replay cases, several at a time, each in a folder of its own."""

import os
import shutil
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import toolkit
from tests.gpu.capsules.build import build
from tests.gpu.capsules.cases import Case
from tests.gpu.programs import UnavailableError

TIME_LIMIT_S = 120


@dataclass(frozen=True)
class Ended:
    """How a command ended. Its status is None if time ran out."""

    status: int | None
    stdout: str
    stderr: str

    def require(self, status: int) -> "Ended":
        assert self.status == status, f"status {self.status}\n{self.stdout}{self.stderr}"
        return self


@dataclass
class Frozen:
    """A case's folder, and the commands that have run in it, by name."""

    case: Case
    folder: Path
    command: list[str]
    ended: dict[str, Ended] = field(default_factory=dict)

    def run(self, name: str, *command: str | Path) -> Ended:
        """Run a command in the folder, and keep its output in the subfolder `name`."""
        output = self.folder / name
        output.mkdir()
        words = ["env", "-C", str(self.folder), *map(str, command)]
        environment = toolkit.scratch_environment(self.folder / "scratch") | self.case.environment
        status = toolkit.run_limited(words, output, TIME_LIMIT_S, environment)
        self.ended[name] = Ended(status, (output / "stdout").read_text(), (output / "stderr").read_text())
        return self.ended[name]


class Freezer:
    """Starts the cases in order. `built` is a folder of compiled programs, or None to compile them."""

    def __init__(self, cases: list[Case], folder: Path, built: Path | None) -> None:
        self._folder = folder
        self._pool = ThreadPoolExecutor(
            int(os.environ.get("PUSHTRACE_TEST_JOBS", len(os.sched_getaffinity(0))))
        )
        needs_compiling = built is None and any(case.is_compiled for case in cases)
        self._built = built or folder / "built"
        self._compiling = self._pool.submit(self._compile) if needs_compiling else None
        self._results: dict[str, Future] = {
            case.name: self._pool.submit(self._freeze, case) for case in cases
        }

    def result(self, case: Case) -> Frozen:
        return self._results[case.name].result()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        toolkit.kill_running()

    def _compile(self) -> None:
        if not (nvcc := toolkit.find_nvcc()):
            raise UnavailableError("nvcc is not installed")
        build(nvcc, self._built)

    def _freeze(self, case: Case) -> Frozen:
        if case.is_compiled and self._compiling:
            self._compiling.result()
        if not (python := toolkit.find_python_with("pushtrace", *case.modules)):
            raise UnavailableError(f"no Python here has pushtrace and {' and '.join(case.modules)}")
        command = [str(word).format(python=python, built=self._built) for word in case.command]
        frozen = Frozen(case, self._folder / case.name, command)
        if (frozen.folder / "freeze/stderr").exists():  # Only a folder that an earlier run made is replaced.
            shutil.rmtree(frozen.folder)
        frozen.folder.mkdir(parents=True)

        freeze = [*toolkit.PUSHTRACE, "freeze", "-o", "capsule", *case.options, "--"]
        if frozen.run("freeze", *freeze, *command).status == 0:
            frozen.run("replay", *toolkit.PUSHTRACE, "replay", "capsule", "--json")
            if case.replayer:
                frozen.run("replayer", sys.executable, *case.replayer)
        return frozen
