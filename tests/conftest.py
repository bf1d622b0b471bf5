"""Fixtures for any test that needs a GPU's driver and has no GPU. See fake/README.md."""

import platform
import shlex

import pytest

from tests.fake.build import Build
from tests.fake.runner import Fake

pytest.register_assert_rewrite("tests.capture.checks")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--fake-cflags", default="", help="extra compiler flags for the fake driver")


@pytest.fixture(scope="session")
def fake(tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config) -> Fake:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("capture is for x86-64 Linux")
    flags = shlex.split(pytestconfig.getoption("--fake-cflags"))
    return Fake(Build(tmp_path_factory.mktemp("fake-build"), flags), tmp_path_factory.mktemp("fake-runs"))


@pytest.fixture(params=["trap", "relay"])
def mode(request: pytest.FixtureRequest) -> str:
    """Runs a test once in each capture mode."""
    return request.param
