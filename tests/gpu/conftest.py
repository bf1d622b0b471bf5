"""Start every run that the selected tests will read, and print the tests' figures at the end."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.gpu.runs import Question, Run, RunName, Runs


def _selected(kind: type, items: list[pytest.Item]) -> set:
    parameters = [item.callspec.params for item in items if hasattr(item, "callspec")]
    return {value for values in parameters for value in values.values() if isinstance(value, kind)}


def _start_selected(pool: Runs, items: list[pytest.Item]) -> None:
    questions = _selected(Question, items)
    names = _selected(RunName, items).union(*(question.runs for question in questions))
    for name in sorted(names, key=lambda name: name.start_order):
        pool.start(name)
    for question in sorted(questions, key=lambda question: max(name.start_order for name in question.runs)):
        pool.ask(question)


@pytest.fixture(scope="session")
def runs(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Runs]:
    if kept := os.environ.get("PUSHTRACE_TEST_RUNS"):
        pool = Runs(Path(kept), scratch=None)
    else:
        pool = Runs(*(tmp_path_factory.mktemp(name, numbered=False) for name in ("runs", "scratch")))
    _start_selected(pool, request.session.items)
    yield pool
    pool.close()


@pytest.fixture
def run(request: pytest.FixtureRequest, runs: Runs) -> Run:
    """The run under test, named by an indirect parameter."""
    return runs.get(request.param)


@pytest.fixture
def reference(request: pytest.FixtureRequest, runs: Runs) -> Run:
    """The run that it is compared with."""
    return runs.get(request.param)


@pytest.fixture
def answer(request: pytest.FixtureRequest, runs: Runs) -> subprocess.CompletedProcess:
    """What pushtrace said to a `Question`, which was put as soon as its runs had ended."""
    return runs.answer(request.param)


def pytest_terminal_summary(terminalreporter) -> None:
    rows = sorted(
        (*_test_and_case(report.nodeid), outcome, ", ".join(f"{k} {v}" for k, v in report.user_properties))
        for outcome in ("passed", "failed")
        for report in terminalreporter.stats.get(outcome, [])
        if "gpu" in report.keywords and report.user_properties
    )
    if not rows:
        return
    terminalreporter.section("figures from the hardware")
    width = max(len(case) for _, case, _, _ in rows)
    heading = None
    for test, case, outcome, figures in rows:
        if test != heading:
            terminalreporter.line(heading := test, bold=True)
        terminalreporter.line(f"  {case:{width}}  {outcome}  {figures}")


def _test_and_case(node: str) -> tuple[str, str]:
    test, _, case = node.partition("::test_")[2].partition("[")
    return test.replace("_", " "), case.removesuffix("]")
