from collections.abc import Iterator

import pytest

from pushtrace.sass.tools import has_tool
from tests.cli.runner import Run, run_in_process


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PUSHTRACE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def run() -> Run:
    return run_in_process


def _require(tool: str) -> None:
    if not has_tool(tool):
        pytest.skip(f"{tool} is not installed")


@pytest.fixture(scope="session")
def nvdisasm() -> None:
    _require("nvdisasm")


@pytest.fixture(scope="session")
def cuobjdump() -> None:
    _require("cuobjdump")


@pytest.fixture(scope="session")
def ptxas() -> None:
    _require("ptxas")
