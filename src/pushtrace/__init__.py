"""Record and decode the hardware commands that CUDA sends to the GPU.

Only the names in `__all__` are public. Every submodule is private, and may change in any release.

PYTEST_DONT_REWRITE: pytest would warn of a plugin's package that a program imported before `pytest.main`.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pushtrace.api.check import check
    from pushtrace.api.copies import snapshot, trim
    from pushtrace.api.decode import decode
    from pushtrace.api.diff import diff
    from pushtrace.api.dump import dump
    from pushtrace.api.explain import explain
    from pushtrace.api.files import build_examples, examples, export, report, to_arrow
    from pushtrace.api.recorder import doctor, record, start, stop
    from pushtrace.api.results import CheckResult, DiffResult, Explanation, Stats
    from pushtrace.api.stats import stats
    from pushtrace.api.table import Table
    from pushtrace.capture.inside import mark, recording
    from pushtrace.errors import PushtraceError, PushtraceWarning
    from pushtrace.hw.methods import Method
    from pushtrace.trace.events import Call, Channel, Frame, Gpu, Ioctl, Submission
    from pushtrace.trace.recording import Process, Recording, open

__all__ = [
    "Call",
    "Channel",
    "CheckResult",
    "DiffResult",
    "Explanation",
    "Frame",
    "Gpu",
    "Ioctl",
    "Method",
    "Process",
    "PushtraceError",
    "PushtraceWarning",
    "Recording",
    "Stats",
    "Submission",
    "Table",
    "build_examples",
    "check",
    "decode",
    "diff",
    "doctor",
    "dump",
    "examples",
    "explain",
    "export",
    "mark",
    "open",
    "record",
    "recording",
    "report",
    "snapshot",
    "start",
    "stats",
    "stop",
    "to_arrow",
    "trim",
]

_HOMES = {
    "api.check": ("check",),
    "api.copies": ("snapshot", "trim"),
    "api.decode": ("decode",),
    "api.diff": ("diff",),
    "api.dump": ("dump",),
    "api.explain": ("explain",),
    "api.files": ("build_examples", "examples", "export", "report", "to_arrow"),
    "api.recorder": ("doctor", "record", "start", "stop"),
    "api.results": ("CheckResult", "DiffResult", "Explanation", "Stats"),
    "api.stats": ("stats",),
    "api.table": ("Table",),
    "capture.inside": ("mark", "recording"),
    "errors": ("PushtraceError", "PushtraceWarning"),
    "hw.methods": ("Method",),
    "trace.events": ("Call", "Channel", "Frame", "Gpu", "Ioctl", "Submission"),
    "trace.recording": ("Process", "Recording", "open"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use: neither `decode` nor a program that only marks should wait for the reader."""
        for home, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
