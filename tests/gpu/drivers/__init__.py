"""Runs that act on a live program. Each saves what it saw, so that its tests need no GPU.

    python -m tests.gpu.drivers.NAME FOLDER MODE PROGRAM

A driver's children stay in its process group, so the run's time limit ends them too.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import toolkit


@dataclass(frozen=True)
class Setting:
    folder: Path
    mode: str
    """Empty for a run that is not recorded."""
    program: str

    def command(self, trace: Path, *options: str) -> list[str]:
        return [*(toolkit.under_pushtrace(self.mode, trace, *options) if self.mode else []), self.program]

    def start(self, trace: Path, *options: str) -> subprocess.Popen:
        pipe = subprocess.PIPE
        return subprocess.Popen(self.command(trace, *options), stdin=pipe, stdout=pipe, text=True)


def outcome_of(command: list, **how: object) -> dict:
    ended = subprocess.run(command, capture_output=True, text=True, check=False, **how)
    return {"status": ended.returncode, "stdout": ended.stdout, "stderr": ended.stderr}


def run_verb(*words: str | Path) -> dict:
    return outcome_of([*toolkit.PUSHTRACE, *words])


def main(drive: Callable[[Setting], dict]) -> None:
    folder, mode, program = sys.argv[1:]
    seen = drive(Setting(Path(folder), mode, program))
    Path(folder, "seen.json").write_text(json.dumps(seen) + "\n")
