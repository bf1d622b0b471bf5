"""What every workload does first and last."""

import ctypes
import json
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from pushtrace import mark


def _driver_versions() -> dict[str, str]:
    """A forward-compatibility libcuda differs from the kernel module, and only its file's name says how."""
    release = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(release))
    loaded = re.search(r"/libcuda\.so\.(\d+\.[\d.]+)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    return {
        "libcuda": loaded[1] if loaded else "unknown",
        "CUDA": f"{release.value // 1000}.{release.value % 1000 // 10}",
    }


def run_named(cases: Mapping[str, Callable[[], Mapping[str, str] | None]]) -> None:
    """Run the case that the command line names. It may return the versions of the libraries that it used."""
    if len(sys.argv) != 2 or sys.argv[1] not in cases:
        sys.exit(f"name one of: {', '.join(cases)}")
    mark("set-up")
    libraries = cases[sys.argv[1]]() or {}
    mark("exit")
    print(json.dumps(_driver_versions() | dict(libraries)))
