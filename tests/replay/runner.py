"""Freezes and replays on the fake driver."""

import json
import pickle
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.fake.log import Log, read_log

PROGRAMS = Path(__file__).with_name("programs.py")
ARRAYS_CUBIN = Path(__file__).parents[1] / "fake" / "kernels" / "arrays.cubin"
MIX, GATHER, FOLLOW, CLOCK, SET = range(0xFA4E001, 0xFA4E006)  # enum kernel_tag in the fake's hardware.h


def words(values):
    return np.asarray(values, np.uint32)


def mixed(target, factor, source):
    """What the kernel `array_mix` leaves in its target."""
    return words(target) * np.uint32(factor) + words(source)[: len(target)] + np.uint32(MIX)


def program(scenario):
    """With -P, it finds tiny_cuda.py where that is installed, and not beside itself. -S starts it sooner."""
    return [Path(sys.executable), "-PS", PROGRAMS, *scenario.split()]


def site(scenario, text):
    """How a message names the first line of a program that has this text."""
    lines = PROGRAMS.read_text().splitlines()
    first = next(index for index, line in enumerate(lines) if line.startswith(f"def {scenario}("))
    return f"programs.py:{next(i for i in range(first, len(lines)) if text in lines[i]) + 1}"


@dataclass(frozen=True)
class Run:
    status: int
    stdout: str
    stderr: str
    log: Log
    folder: Path

    @property
    def document(self):
        return json.loads(self.stdout)

    @property
    def kernels(self):
        """How many ran to their end."""
        return sum(bool(each.qmd) for each in self.log.work)

    @property
    def error(self):
        assert self.status == 2, self.stderr
        (line,) = (each for each in self.stderr.splitlines() if not each.startswith("fake driver: "))
        return line

    @property
    def capsule(self):
        assert self.status == 0, self.stderr
        return self.folder / "out" / "capsule"


@dataclass(frozen=True)
class ModelRun:
    results: list
    """For each run, its outputs or the text of its error. If loading failed, there is only that error."""
    warnings: list[str]
    maps: str
    process: Run


class Runner:
    def __init__(self, fake, server, scratch, environment):
        self.fake, self.environment = fake, environment
        self._server, self._scratch = server, scratch

    def _fork(self, function, arguments, env):
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        (folder / "out").mkdir()
        settings = {"FAKE_LOG": folder / "gpu.jsonl", "FAKE_LOG_ENTRIES": 0, "FAKE_KERNEL_NS": 1} | (
            env or {}
        )
        request = folder, settings, function, arguments
        self._server.stdin.write(pickle.dumps(request))
        self._server.stdin.flush()
        status = int(self._server.stdout.readline())
        stdout, stderr = ((folder / name).read_text() for name in ("stdout", "stderr"))
        return Run(status, stdout, stderr, read_log(folder / "gpu.jsonl"), folder)

    def command(self, *arguments, env=None):
        return self._fork("command", arguments, env)

    def replay(self, capsule, *options, env=None):
        return self.command("replay", capsule, *options, env=env)

    def model(self, capsule, *runs, env=None, **options):
        """Each run is a step's name and its inputs."""
        process = self._fork("model", (capsule, runs, options), env)
        assert process.status == 0, process.stderr
        return ModelRun(*pickle.loads((process.folder / "results").read_bytes()), process)

    def alone(self, scenario, env=None):
        return self.fake.run_once(*program(scenario), env=self.environment | {"FAKE_LOG": None} | (env or {}))

    def freeze(self, scenario, *options, output="out/capsule", env=None):
        """Whatever comes of it, the program must print what it does alone, and nothing else may be left."""
        run = self.command("freeze", "-o", output, *options, "--", *program(scenario), env=env)
        assert run.stdout == self.alone(scenario, env).stdout != "", run.stderr
        assert run.log.violations == []
        if output == "out/capsule":
            assert [each.name for each in (run.folder / "out").iterdir()] == ["capsule"] * (run.status < 2)
        assert list((self._scratch / "tmp").iterdir()) == []
        return run
