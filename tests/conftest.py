"""Fixtures for any test that needs a GPU's driver and has no GPU. See fake/README.md."""

import platform
import shlex
import signal

import pytest

from tests.fake.build import Build
from tests.fake.runner import Fake

pytest.register_assert_rewrite(
    "tests.capture.additions",
    "tests.capture.checks",
    "tests.capture.floods",
    "tests.capture.timings",
    "tests.replay.runner",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--fake-cflags", default="", help="extra compiler flags for the fake driver")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "address_sanitizer: `make sanitize` runs it under ASan and UBSan")
    config.addinivalue_line("markers", "thread_sanitizer: `make sanitize` runs its relay case under TSan")
    # `nohup` and a shell's `&` leave these ignored, and the programs that tests signal would inherit that.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def fake(tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config) -> Fake:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("capture is for x86-64 Linux")
    flags = shlex.split(pytestconfig.getoption("--fake-cflags"))
    return Fake(Build(tmp_path_factory.mktemp("fake-build"), flags), tmp_path_factory.mktemp("fake-runs"))


@pytest.fixture
def watchpoints(fake: Fake) -> None:
    """Skips a test, with the kernel's reason, where watch mode cannot work."""
    probe = fake.run_once("kernel", "has_watchpoints")
    if probe.status:
        pytest.skip(f"no watchpoints here: {probe.stdout.strip()}")


@pytest.fixture(params=["trap", "relay", "watch"])
def mode(request: pytest.FixtureRequest) -> str:
    """Runs a test once in each capture mode."""
    if request.param == "watch":
        request.getfixturevalue("watchpoints")
    return request.param
