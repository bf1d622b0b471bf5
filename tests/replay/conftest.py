import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pushtrace
from pushtrace.sass.cubin import read_cubin
from tests.fake.runner import QUICK_START
from tests.replay.runner import ARRAYS_CUBIN, Runner


@pytest.fixture(scope="session")
def gpu(fake, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("replay")
    for name in ("code", "site-packages", "tmp"):
        (scratch / name).mkdir()
    for name, kernel in read_cubin(ARRAYS_CUBIN.read_bytes()).kernels.items():
        (scratch / "code" / name).write_bytes(kernel.code.data)
    # As it is installed, messages name the line that called it, and not its own.
    shutil.copy(Path(__file__).with_name("tiny_cuda.py"), scratch / "site-packages")
    search = [scratch / "site-packages", *(Path(each.__file__).parents[1] for each in (pushtrace, np))]
    settings = {"FAKE_CODE": scratch / "code", "FAKE_PINNED_INLINE": 64, "FAKE_STAGING_PIECE": 64 << 10}
    settings |= {"FAKE_COMPUTE_CHANNELS": 2, "FAKE_COPY_CHANNELS": 2}
    settings |= {"PYTHONPATH": ":".join(map(str, search)), "TMPDIR": scratch / "tmp", **QUICK_START}
    environment = {
        name: str(each) for name, each in (fake.environment | settings).items() if each is not None
    }
    with subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("forking.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
    ) as server:
        yield Runner(fake, server, scratch, settings)


@pytest.fixture(scope="session")
def generator(gpu):
    """The run that froze `prefill` and `decode`. No test may change its capsule."""
    return gpu.freeze("generate")
