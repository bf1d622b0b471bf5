"""A user's project, whose pytest runs on the fake driver."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tests.fake.runner import Argument, Fake, Outcome, Settings

SUITES = Path(__file__).with_name("suites")
PYTHON = Path(sys.executable)
PYTEST = (PYTHON, "-m", "pytest")
# Other plugins would only slow each run down.
_ONLY_OUR_PLUGIN = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "PYTEST_PLUGINS": "pushtrace.pytest_plugin"}
_FEW_CHANNELS = {"FAKE_COMPUTE_CHANNELS": 4, "FAKE_COPY_CHANNELS": 2, "FAKE_LOG": None}


@dataclass(frozen=True)
class Case:
    ending: str
    """passes, fails, errs or skips."""
    text: str
    properties: dict[str, str]


def cases_in(report: Path) -> dict[str, Case]:
    """From a JUnit XML file."""
    endings, cases = {"failure": "fails", "error": "errs", "skipped": "skips"}, {}
    for case in ElementTree.parse(report).iter("testcase"):
        trouble = next((child for child in case if child.tag in endings), None)
        ending, text = ("passes", "") if trouble is None else (endings[trouble.tag], trouble.text)
        properties = {each.get("name"): each.get("value") for each in case.iter("property")}
        cases[case.get("name")] = Case(ending, text, properties)
    return cases


class Project:
    def __init__(self, fake: Fake, folder: Path) -> None:
        self.fake, self.folder, self.temporary = fake, folder, folder / "tmp 100%p"
        self.temporary.mkdir()
        shutil.copy(SUITES / "gpu.py", folder)
        (folder / "conftest.py").write_text("from gpu import gpu\n")
        (folder / "pytest.ini").write_text("[pytest]\n")
        self.arguments = [
            str(folder / "test_it.py"),
            f"--junitxml={folder / 'report.xml'}",
            "--strict-markers",
        ]
        self.environment = {**_ONLY_OUR_PLUGIN, **_FEW_CHANNELS, "TMPDIR": self.temporary}

    def write(self, tests: str) -> None:
        (self.folder / "test_it.py").write_text("import pytest\n" + tests)

    def use_suite(self, name: str) -> None:
        shutil.copy(SUITES / f"{name}.py", self.folder / "test_it.py")

    def run(self, *command: Argument, env: Settings | None = None) -> Outcome:
        return self.fake.run(*command, *self.arguments, env={**self.environment, **(env or {})})

    @property
    def cases(self) -> dict[str, Case]:
        return cases_in(self.folder / "report.xml")

    @property
    def recordings(self) -> list[Path]:
        return list(self.temporary.glob("pushtrace-*"))
