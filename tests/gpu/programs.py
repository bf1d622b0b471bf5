"""Finding and building what the runs execute."""

import subprocess
import sys
import threading
from pathlib import Path

from benchmarks import toolkit
from tests.gpu.catalog import Workload

KERNEL_LOG_SOURCE = Path(__file__).with_name("kernel_log.cpp")


class UnavailableError(Exception):
    """This machine lacks something that the run needs."""


def _require_nvcc() -> str:
    if not (nvcc := toolkit.find_nvcc()):
        raise UnavailableError("nvcc is not installed")
    return nvcc


def _find_cupti() -> tuple[Path, Path]:
    """Its headers and library: from the wheel that PyTorch loads in any case, or else from the toolkit."""
    places = []
    if python := toolkit.find_python_with("nvidia"):
        probe = [python, "-c", "import nvidia; print(*nvidia.__path__, sep='\\n')"]
        for wheels in subprocess.check_output(probe, text=True).splitlines():
            places += sorted(Path(wheels).glob("cu*"))
    for root in (Path(_require_nvcc()).resolve().parents[1], Path("/usr/local/cuda")):
        places += [root, root / "extras" / "CUPTI"]
    for place in places:
        if (place / "include" / "cupti.h").exists() and (found := sorted(place.glob("lib*/libcupti.so*"))):
            return place / "include", found[0]
    raise UnavailableError("CUPTI is not installed")


class Programs:
    """Each is built once, by the first run that asks for it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._locks: dict[str, threading.Lock] = {}

    def command_of(self, workload: Workload) -> list[str]:
        if workload.source is None:
            return toolkit.PUSHTRACE
        if workload.source.suffix == ".cu":
            return [self._build(workload.source)]
        python = toolkit.find_python_with(*workload.modules) if workload.modules else sys.executable
        if not python:
            raise UnavailableError(f"no Python here has {' and '.join(workload.modules)}")
        return [python, *workload.python_options, str(workload.source)]

    def kernel_log(self) -> str:
        headers, library = _find_cupti()
        linking = [f"-L{library.parent}", f"-l:{library.name}", f"-Xlinker=-rpath={library.parent}"]
        return self._build(KERNEL_LOG_SOURCE, "-shared", "-Xcompiler=-fPIC", f"-I{headers}", *linking)

    def _build(self, source: Path, *flags: str) -> str:
        program = self._folder / f"{source.stem}.bin"
        with self._locks.setdefault(source.name, threading.Lock()):
            if not program.exists():
                toolkit.compile_cuda(_require_nvcc(), source, program, *flags)
        return str(program)
