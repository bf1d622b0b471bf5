"""Runs a study's experiments one after another, each in a process of its own and with a time limit."""

import contextlib
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pushtrace.capture.apart import under_record
from pushtrace.errors import PushtraceError
from pushtrace.sass.tools import scratch_folder
from pushtrace.studies import platform_info
from pushtrace.studies.results import Platform, Remark, Results, Row
from pushtrace.time_limit import Runner

TIME_LIMIT_S = 60
_HOPPER = "sm_90"

Experiment = Callable[[], Iterable[Row]]
"""It is pickled: a module's function, or a `functools.partial` of one."""
Announce = Callable[[str], object]


def _rows_in(path: Path) -> Iterator[Row]:
    """Yield the rows that a child wrote. If it was killed, its unfinished last row is dropped."""
    with contextlib.suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
        while True:
            yield pickle.load(file)


def require_gpu(study: str, cure: str = "or draw saved results with --from FILE") -> None:
    if sys.platform != "linux":
        raise PushtraceError(f"`study {study}` needs a GPU and Linux: run it there, {cure}")
    from pushtrace.capture import control, probes  # They need Linux, and --from does not.

    if obstacle := probes.can_record():
        raise PushtraceError(f"`study {study}` needs a GPU, but {obstacle.detail}: {obstacle.cure}, {cure}")
    if control.VARIABLE in os.environ:
        raise PushtraceError("a study's times must be taken unrecorded: run it outside `pushtrace record`")


def run_in_child(
    subject: str,
    experiment: Experiment,
    *,
    is_trapped: bool = False,
    libraries: Path | None = None,
    code_trace: Path | None = None,
) -> list[Row]:
    """Every row that it gave, however it ended. If it `is_trapped`, it runs under the recorder.

    So it does with `code_trace`, where the recording then stays, with every kernel's code.
    """
    # NumPy's idle threads would spin beside the one that is timed.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    if libraries:
        search = [str(libraries), environment.get("LD_LIBRARY_PATH")]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, search))
    with scratch_folder() as scratch:
        job, rows = scratch / "job", scratch / "rows"
        job.write_bytes(pickle.dumps(experiment))
        command = [sys.executable, "-P", "-m", "pushtrace.studies.child", str(job), str(rows)]
        if code_trace:
            command = [*under_record(code_trace, "trap", "--no-times", "--code"), *command]
        elif is_trapped:
            command = [*under_record(scratch / "trace", "trap", "--no-times"), *command]
        failure = Runner(TIME_LIMIT_S).run(command, environment).failure
        return [*_rows_in(rows), *([Remark(subject, failure, is_failure=True)] if failure else [])]


class Session:
    def __init__(self, study: str, *, is_quick: bool, announce: Announce) -> None:
        self.results = Results(study, is_quick)
        self._announce = announce
        self.run("the platform", platform_info.describe)
        if not self.results.of(Platform):
            cause = self.results.of(Remark)[0].text
            raise PushtraceError(f"CUDA does not start ({cause}): `pushtrace doctor` checks this machine")

    def run(
        self,
        subject: str,
        experiment: Experiment,
        *,
        is_trapped: bool = False,
        libraries: Path | None = None,
    ) -> None:
        self._announce(subject)
        self.results.rows += run_in_child(subject, experiment, is_trapped=is_trapped, libraries=libraries)

    def require_hopper(self) -> None:
        if (on := self.results.platform).architecture != _HOPPER:
            raise PushtraceError(
                f"`study {self.results.study}` writes machine code for {_HOPPER}, and the {on.gpu} is "
                f"{on.architecture}: choose an H100 or H200 with CUDA_VISIBLE_DEVICES, or draw saved results "
                "with --from FILE"
            )

    def run_on_own_channel(self, experiment: Experiment) -> None:
        subject, architecture = "our own channel", self.results.platform.architecture
        if architecture == _HOPPER:
            self.run(subject, experiment)
        else:
            text = f"pushtrace.driver needs a Hopper GPU, and this one is {architecture}"
            self.results.rows.append(Remark(subject, text, is_failure=False))
