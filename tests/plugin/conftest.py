import pytest

from tests.fake.runner import Fake
from tests.plugin.project import Project


@pytest.fixture
def project(fake: Fake, tmp_path) -> Project:
    return Project(fake, tmp_path)
