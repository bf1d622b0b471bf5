"""Benchmark programs that stay alive and take turns, each under one technique.

A program is given two named pipes, which pass through any profiler. It answers each word that it reads with
a line of JSON, and ends when there are no more. All know "prepare" (the answer has its pid), "turn"
(microseconds by measure) and "count" (the fewest calls that it has made, by the start of their name).
"""

import contextlib
import json
import os
import select
import subprocess
import time
from pathlib import Path

import toolkit
from toolkit import ProgramError

BASELINE = "none"
# It runs exactly as the baseline does, so its ratio shows the noise.
CONTROL = "control"
TIME_LIMIT_S = 60
_POLL_S = 0.5
# The mode to ask for, the mode that must result, and further options.
RECORDERS = {
    "relay": ("auto", "relay"),
    "no-times": ("auto", "relay", "--no-times"),
    "paused": ("auto", "relay", "--paused"),
    "trap": ("trap", "trap"),
    "watch": ("watch", "watch"),
    "stacks": ("auto", "relay", "--stacks"),
}
TECHNIQUES = (BASELINE, CONTROL, *RECORDERS, "nsys", "torch.profiler")


class Player(contextlib.ExitStack):
    """One process. Leaving its block ends it, if it has not ended."""

    def __init__(self, program: list[str], technique: str, folder: Path) -> None:
        super().__init__()
        self.technique = technique
        self.folder = folder
        self.trace = folder / "trace"
        self.turns: list[dict[str, float]] = []
        self.calls: dict[str, int] = {}

        folder.mkdir()
        pipes = [folder / "requests", folder / "replies"]
        for pipe in pipes:
            os.mkfifo(pipe)
        # Opened for both reading and writing, a pipe does not wait for its other end.
        self._requests, self._replies = (self.enter_context(pipe.open("r+b", buffering=0)) for pipe in pipes)
        command = self._under_technique([*program, *map(str, pipes)])
        environment = toolkit.scratch_environment(folder.parent / "scratch")
        self.process = self.enter_context(toolkit.started(command, folder, environment))

    def _under_technique(self, command: list[str]) -> list[str]:
        if self.technique in RECORDERS:
            mode, _, *options = RECORDERS[self.technique]
            return [*toolkit.under_pushtrace(mode, self.trace, *options), *command]
        if self.technique == "nsys":
            return [*toolkit.under_nsys(toolkit.find_nsys(), self.folder / "nsys"), *command]
        return [*command, "--profile"] if self.technique == "torch.profiler" else command

    def _failure(self, what: str) -> ProgramError:
        errors = (self.folder / "stderr").read_text(errors="replace")[-1000:]
        return ProgramError(f"{self.folder.name} {what}: {errors}")

    def send(self, request: str) -> None:
        self._requests.write(f"{request}\n".encode())

    def receive(self) -> dict:
        deadline = time.monotonic() + TIME_LIMIT_S
        while not select.select([self._replies], [], [], _POLL_S)[0]:
            if self.process.poll() is not None:
                raise self._failure(f"ended early, with status {self.process.returncode}")
            if time.monotonic() > deadline:
                raise self._failure(f"did not answer in {TIME_LIMIT_S} s")
        return json.loads(self._replies.readline())

    def ask(self, request: str) -> dict:
        self.send(request)
        return self.receive()

    def dismiss(self) -> None:
        self.calls = self.ask("count")
        self._requests.close()

    def wait(self) -> None:
        try:
            status = self.process.wait(TIME_LIMIT_S)
        except subprocess.TimeoutExpired:
            raise self._failure(f"did not end in {TIME_LIMIT_S} s") from None
        if status != 0:
            raise self._failure(f"ended with status {status}")

    def faults(self) -> list[str]:
        """Why its figures prove nothing: a recorder that drops work is cheap for the wrong reason."""
        if self.technique == "nsys":
            return [] if any(self.folder.glob("nsys.*")) else ["Nsight Systems wrote no file"]
        if self.technique not in RECORDERS:
            return []
        command = [*toolkit.PUSHTRACE, "stats", str(self.trace), "--json"]
        answer = subprocess.run(command, capture_output=True, text=True, check=False)
        if answer.returncode != 0:
            return [f"pushtrace stats failed: {answer.stderr.strip()}"]
        return self.faults_in(json.loads(answer.stdout))

    def faults_in(self, stats: dict) -> list[str]:
        is_paused = self.technique == "paused"
        wanted = {"complete": True, "lost": 0, "mode": RECORDERS[self.technique][1], "paused": is_paused}
        faults = [
            f"{key} is {stats[key]}, not {value}" for key, value in wanted.items() if stats[key] != value
        ]
        if self.technique == "relay" and not any(row["gpu_ns"] for row in stats["calls"]):
            faults.append("it has no GPU times")
        for api, fewest in () if is_paused else self.calls.items():
            rows = [row for row in stats["calls"] if (row["api"] or "").startswith(api)]
            for column in ("count", "entries"):
                if (found := sum(row[column] for row in rows)) < fewest:
                    faults.append(f"{api} has {column} {found}, but the program made {fewest} calls")
        return faults
