import pytest

from tests.cli.runner import Run, run_in_process


@pytest.fixture
def run() -> Run:
    return run_in_process
