"""The manual's examples run as they are written."""

import re
from pathlib import Path

import pytest

from tests.fake.runner import Fake
from tests.plugin.project import PYTEST, Project

DOCS = Path(__file__).parents[2] / "docs"

# The fake's graphs carry their kernels, so this one is short.
WARM_MODEL = """
import types, gpu as fake
fake.GRAPH_KERNELS = 2

@pytest.fixture
def warm_model(gpu):
    return types.SimpleNamespace(step=gpu.replay, sample=gpu.launch)
"""


def code_of(page: str) -> str:
    return "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))


@pytest.mark.filterwarnings("error::pushtrace.PushtraceWarning")
def test_the_python_api(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture
) -> None:
    monkeypatch.chdir(tmp_path)
    steps = []
    exec(code_of("python-api.md"), {"train_step": lambda: steps.append(1)})
    assert (steps, "op_count" in capsys.readouterr().out) == ([1], True)


def test_budgets(fake: Fake, tmp_path: Path) -> None:
    project = Project(fake, tmp_path)
    project.write(WARM_MODEL + code_of("pytest.md"))
    run = project.run(*PYTEST, "--pushtrace")
    assert [case.ending for case in project.cases.values()] == ["passes"] * 2, run.stdout
