"""Runs programs on the fake driver, with and without the recorder."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.fake.build import Build
from tests.fake.log import Log, read_log

TIME_LIMIT_S = 120

Program = str | Path  # a name in programs/, or the path of any executable
Argument = str | int | Path
Settings = Mapping[str, str | int]


@dataclass(frozen=True)
class Outcome:
    status: int  # negative for a signal
    stdout: str
    stderr: str
    log: Log
    path: Path  # the recording's folder; it does not exist after an unrecorded run


class Fake:
    def __init__(self, build: Build, scratch: Path) -> None:
        self.build = build
        self._scratch = scratch

    @property
    def environment(self) -> dict[str, str]:
        """Ours, with the fake driver in place of any real one."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("FAKE_", "PUSHTRACE_"))}
        search = filter(None, [str(self.build.folder), inherited.get("LD_LIBRARY_PATH")])
        return inherited | {"LD_PRELOAD": str(self.build.module), "LD_LIBRARY_PATH": ":".join(search)}

    def run(self, program: Program, *arguments: Argument, env: Settings | None = None) -> Outcome:
        return self._execute(self._command(program, arguments), self._new_folder(), env)

    def record(
        self,
        program: Program,
        *arguments: Argument,
        mode: str = "auto",
        env: Settings | None = None,
        options: Sequence[Argument] = (),
    ) -> Outcome:
        """`options` go to `pushtrace record`."""
        folder = self._new_folder()
        record = [sys.executable, "-m", "pushtrace", "record", "-o", folder / "trace", "--mode", mode]
        command = [*record, *options, "--", *self._command(program, arguments)]
        return self._execute(command, folder, env)

    def _command(self, program: Program, arguments: Sequence[Argument]) -> list[Argument]:
        return [program if isinstance(program, Path) else self.build.program(program), *arguments]

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _execute(self, command: Sequence[Argument], folder: Path, env: Settings | None) -> Outcome:
        settings = {"FAKE_LOG": folder / "gpu.jsonl", **(env or {})}
        with subprocess.Popen(
            [str(word) for word in command],
            env=self.environment | {name: str(value) for name, value in settings.items()},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=TIME_LIMIT_S)
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        return Outcome(process.returncode, stdout, stderr, read_log(folder / "gpu.jsonl"), folder / "trace")
