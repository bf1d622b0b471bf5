"""`study tensor`, with the real compiler."""

import json
from pathlib import Path

import pytest

from pushtrace.studies.tensor.cases import CASES
from tests.cli.runner import Run, run_in_process

pytestmark = pytest.mark.usefixtures("ptxas", "nvdisasm")


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("tensor") / "new"
    result = run_in_process("study", "tensor", "-o", folder)
    assert result == (0, (folder / "tensor.md").read_text(encoding="utf-8"), "")
    return folder


@pytest.fixture(scope="module")
def outcomes(folder: Path) -> list[dict]:
    return json.loads((folder / "tensor.json").read_text())["tables"]["outcomes"]


def test_no_refusal_is_the_cases_own_fault(outcomes: list[dict]) -> None:
    assert len(outcomes) == 3 * len(CASES)
    assert {each["instruction"] for each in outcomes if each["tensor"]} == {
        each.instruction for each in CASES
    }
    assert all(
        each["tensor"] or f"not supported on .target '{each['arch']}'" in each["refusal"] for each in outcomes
    )


@pytest.mark.parametrize(
    ("family", "precision", "expected"),
    [
        ("mma.sync", "f16", ["HMMA", "HMMA", "HMMA"]),
        ("mma.sync", "e4m3", ["HMMA", "HMMA", "QMMA"]),
        ("mma.sync", "mxf4", ["", "", "OMMA"]),
        ("wgmma", "e4m3", ["QGMMA", "", ""]),
        ("tcgen05.mma", "s8", ["", "UTCIMMA", ""]),
    ],
)
def test_each_generation(outcomes: list[dict], family: str, precision: str, expected: list[str]) -> None:
    row = [each for each in outcomes if (each["family"], each["precision"]) == (family, precision)]
    assert ["".join(each["tensor"]).partition(".")[0] for each in row] == expected


def test_the_page_shows_emulation(folder: Path) -> None:
    row = next(line for line in (folder / "tensor.md").read_text("utf-8").splitlines() if "| e4m3" in line)
    assert ["F2FP" in cell for cell in row.split("|")[2:5]] == [True, True, False]


def test_trouble(run: Run, folder: Path) -> None:
    assert "replace it with -f" in run("study", "tensor", "-o", folder).stderr
    assert "cannot compile for sm_99" in run("study", "tensor", "--arch", "sm_99").stderr
    assert "is not a target of ptxas" in run("study", "tensor", "--arch", "hopper").stderr
