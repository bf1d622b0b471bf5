"""SIGKILL a launch loop at random moments, and note what each recording holds before deleting it."""

import os
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pushtrace
from tests.gpu.drivers import Setting, main

KILLS = 67  # 201 over the three modes
AT_ONCE = 3
PATIENCE_S = 60
MOST_AWAITED_LAUNCHES = 400
LONGEST_DELAY_S = 0.0005
GRID_WIDTH = 32  # as in logged_launches.cu


def launches_in(recording: pushtrace.Recording) -> list[int]:
    """The number of each launch, from the grid in its QMD."""
    return [
        method.qmd.grid[0] - 1 + (method.qmd.grid[1] - 1) * GRID_WIDTH
        for process in recording.processes
        for submission in process.submissions()
        for method in submission.methods
        if method.qmd is not None and method.qmd.runs_kernel and tuple(method.qmd.block) == (32, 1, 1)
    ]


def kill_once(setting: Setting, seed: int) -> dict:
    generator = random.Random(f"{setting.mode} {seed}")
    trace = setting.folder / f"trace-{seed}"
    # Every other time the recorder dies too, and the file stays just as the library left it.
    with_recorder = seed % 2 == 1
    awaited, logged = generator.randint(1, MOST_AWAITED_LAUNCHES), 0
    with setting.start(trace) as recorder:
        pid = int(recorder.stdout.readline())
        while logged < awaited:
            logged = int(recorder.stdout.readline())
        time.sleep(generator.uniform(0, LONGEST_DELAY_S))
        if with_recorder:
            recorder.kill()
        os.kill(pid, signal.SIGKILL)
        logged = max([logged, *map(int, recorder.stdout)])

    seen = {"seed": seed, "status": recorder.returncode, "logged": logged}
    try:
        recording = pushtrace.open(trace)
        launches = launches_in(recording)
        seen |= {
            "mode": recording.mode,
            "complete": recording.complete,
            "recorded": len(launches),
            "in_order": launches == list(range(len(launches))),
        }
    except pushtrace.PushtraceError as error:
        seen["error"] = str(error)
    shutil.rmtree(trace)
    return seen


def drive(setting: Setting) -> dict:
    deadline = time.monotonic() + PATIENCE_S
    with ThreadPoolExecutor(AT_ONCE) as pool:
        kills = pool.map(lambda seed: time.monotonic() < deadline and kill_once(setting, seed), range(KILLS))
        return {"kills": [kill for kill in kills if kill]}


if __name__ == "__main__":
    main(drive)
