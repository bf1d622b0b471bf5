"""Whole programs that use the driver, on the fake one. It proves our logic, not the hardware's."""

import ast
import graphlib
import sys
from pathlib import Path

import pytest

import pushtrace
from pushtrace import driver
from tests.cli.runner import run_in_process
from tests.driver.scenarios import WITHOUT_MACHINE_CODE
from tests.fake.runner import QUICK_START

HERE = Path(__file__).parent
REPOSITORY = HERE.parents[1]
PYTHON = Path(sys.executable)
USUAL = QUICK_START | {"CUDA_VISIBLE_DEVICES": None}


def run(fake, *arguments, **settings):
    return fake.run(PYTHON, *arguments, env=USUAL | settings)


def require_clean(outcome):
    assert outcome.status == 0, outcome.stdout + outcome.stderr
    assert outcome.log.violations == []


def test_the_public_names():
    assert driver.__all__ == ["Batch", "Buffer", "Channel", "Device", "Kernel", "Module", "Semaphore"]


def test_the_modules_import_each_other_without_a_cycle():
    def imported(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module == driver.__name__:
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module.startswith(f"{driver.__name__}."):
                yield node.module.rpartition(".")[2]

    graph = {path.stem: set(imported(path)) for path in Path(driver.__file__).parent.glob("*.py")}
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("address_space") < order.index("raw_channel") < order.index("batch")


def test_the_hardwares_scenarios(fake):
    outcome = run(fake, HERE / "scenarios.py", *WITHOUT_MACHINE_CODE)
    require_clean(outcome)
    assert outcome.stdout.count(" ok\n") == len(WITHOUT_MACHINE_CODE)


def test_the_manuals_example(fake):
    code = (REPOSITORY / "docs/driver.md").read_text().split("```python\n")[1].partition("```")[0]
    outcome = run(fake, "-c", code.replace('"tests/', f'"{REPOSITORY}/tests/'))
    require_clean(outcome)
    assert outcome.stdout.startswith("1024.0 ")


def test_limits_and_failures(fake, tmp_path):
    options = ["-q", "-p", "no:cacheprovider", "-W", "ignore", f"--basetemp={tmp_path}"]
    outcome = run(
        fake,
        "-m",
        "pytest",
        *options,
        HERE / "on_fake_device.py",
        FAKE_GPUS=2,
        PYTEST_DISABLE_PLUGIN_AUTOLOAD=1,
    )
    assert outcome.status == 0, outcome.stdout + outcome.stderr


@pytest.mark.parametrize("version", ["570.86.15", "595.45.04", "610.57.04", "615.71.09"])
def test_other_releases_get_their_own_layouts(fake, version):
    require_clean(run(fake, HERE / "same_work.py", "driver", FAKE_DRIVER=version))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"FAKE_DRIVER": "565.77"}, "kernel module 565.77 are not known: use release 570, 575, 580"),
        ({"FAKE_DRIVER": "620.1"}, "kernel module 620.1 are not known"),
        ({"FAKE_ARCH": "blackwell"}, "BLACKWELL_COMPUTE_A (blackwell): the driver needs a Hopper GPU"),
    ],
    ids=["older", "newer", "blackwell"],
)
def test_an_unsupported_machine_is_refused_before_anything_is_sent(fake, settings, words):
    outcome = run(fake, HERE / "same_work.py", "driver", **settings)
    assert (outcome.status, outcome.log.entries) == (1, [])
    error = outcome.stderr.splitlines()[-1]
    assert "PushtraceError: " in error
    assert words in error
    assert len(outcome.log.ioctls) == 1 or "FAKE_ARCH" in settings


def test_a_recording_holds_all_that_the_gpu_fetched(fake, mode):
    outcome = fake.capture(PYTHON, HERE / "same_work.py", "driver", mode=mode, env=USUAL)
    require_clean(outcome)
    assert outcome.warnings == []
    (process,) = pushtrace.open(outcome.path).processes
    submissions = list(process.submissions())
    assert process.mode == mode
    assert [(each.entry, each.data) for each in submissions] == [
        (each.entry, each.data) for each in outcome.log.entries
    ]
    if mode == "trap":
        assert [each.doorbell for each in submissions] == [
            1 + index // 2 for index in range(len(submissions))
        ]


def test_check_follows_a_recording_of_chains(fake):
    outcome = fake.capture(PYTHON, HERE / "scenarios.py", "chains_between_commands", mode="relay", env=USUAL)
    require_clean(outcome)
    (checked,) = run_in_process("check", outcome.path, "--json").documents
    assert (checked["clean"], checked["complete"], checked["launches"]) == (True, True, 45)


def test_the_same_work_through_libcuda(fake):
    require_clean(run(fake, HERE / "same_work.py", "cuda"))
