"""What the pytest plugin costs, off and on, and whether that grows along a suite.

    python -m benchmarks.plugin_cost

It runs on the fake driver, so it measures our own work and nothing of a GPU's.
"""

import argparse
import tempfile
import time
from pathlib import Path

from tests.fake.build import Build
from tests.fake.runner import Fake
from tests.plugin.project import PYTEST, Project

SUITE = """
@pytest.mark.parametrize("turn", range({tests}))
@pytest.mark.gpu_budget(entries={launches})
def test_it(gpu, turn):
    gpu.launch({launches})
"""
SETTINGS = {
    "no plugin": (("-o", "markers=gpu_budget"), {"PYTEST_PLUGINS": None}),
    "off": ((), {}),
    "on": (("--pushtrace",), {}),
}


def best_seconds(project: Project, repeats: int) -> dict[str, float]:
    """The settings take turns, so that a busy machine slows each alike."""
    times: dict[str, list[float]] = {name: [] for name in SETTINGS}
    for _ in range(repeats):
        for name, (options, settings) in SETTINGS.items():
            start = time.perf_counter()
            run = project.run(*PYTEST, "-q", *options, env=settings)
            times[name].append(time.perf_counter() - start)
            if run.status:
                raise SystemExit(run.stdout + run.stderr)
    return {name: min(each) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        project = Project(Fake(Build(folder), folder), folder)
        print(f"{'tests':>6} {'launches each':>14}", *(f"{name:>10}" for name in SETTINGS))
        for tests, launches in ((1, 1), (1000, 1), (4000, 1), (1, 50_000)):
            project.write(SUITE.format(tests=tests, launches=launches))
            seconds = best_seconds(project, repeats).values()
            print(f"{tests:6,} {launches:14,}", *(f"{each:8.2f} s" for each in seconds), flush=True)


if __name__ == "__main__":
    main()
