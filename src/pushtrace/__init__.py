"""Record and decode the hardware commands that CUDA sends to the GPU.

Only the names in `__all__` are public. So is `pushtrace.arithmetic`. Every other submodule is private, and
may change in any release.

PYTEST_DONT_REWRITE: pytest would warn of a plugin's package that a program imported before `pytest.main`.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pushtrace.capture.inside import mark, recording, step
    from pushtrace.corpus.functions import build_examples, examples
    from pushtrace.errors import PushtraceError, PushtraceWarning
    from pushtrace.hw.methods import Method
    from pushtrace.replay.model import Model, load
    from pushtrace.trace.objects import Call, Channel, Frame, Gpu, Ioctl, Submission
    from pushtrace.trace.recording import Process, Recording, open
    from pushtrace.verbs.check.function import check
    from pushtrace.verbs.check.result import CheckResult
    from pushtrace.verbs.decode.function import decode
    from pushtrace.verbs.diff.function import diff
    from pushtrace.verbs.diff.result import DiffResult
    from pushtrace.verbs.doctor.function import doctor
    from pushtrace.verbs.dump.function import dump
    from pushtrace.verbs.explain.function import explain
    from pushtrace.verbs.explain.result import Explanation
    from pushtrace.verbs.export.function import export, to_arrow
    from pushtrace.verbs.record.function import record
    from pushtrace.verbs.report.function import report
    from pushtrace.verbs.snapshot.function import snapshot
    from pushtrace.verbs.start.function import start
    from pushtrace.verbs.stats.function import stats
    from pushtrace.verbs.stats.result import Stats
    from pushtrace.verbs.steps.function import steps
    from pushtrace.verbs.steps.result import StepsResult
    from pushtrace.verbs.stop.function import stop
    from pushtrace.verbs.table import Table
    from pushtrace.verbs.trim.function import trim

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
    "Model",
    "Process",
    "PushtraceError",
    "PushtraceWarning",
    "Recording",
    "Stats",
    "StepsResult",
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
    "load",
    "mark",
    "open",
    "record",
    "recording",
    "report",
    "snapshot",
    "start",
    "stats",
    "step",
    "steps",
    "stop",
    "to_arrow",
    "trim",
]

_HOMES = {
    "Call": "trace.objects",
    "Channel": "trace.objects",
    "CheckResult": "verbs.check.result",
    "DiffResult": "verbs.diff.result",
    "Explanation": "verbs.explain.result",
    "Frame": "trace.objects",
    "Gpu": "trace.objects",
    "Ioctl": "trace.objects",
    "Method": "hw.methods",
    "Model": "replay.model",
    "Process": "trace.recording",
    "PushtraceError": "errors",
    "PushtraceWarning": "errors",
    "Recording": "trace.recording",
    "Stats": "verbs.stats.result",
    "StepsResult": "verbs.steps.result",
    "Submission": "trace.objects",
    "Table": "verbs.table",
    "build_examples": "corpus.functions",
    "check": "verbs.check.function",
    "decode": "verbs.decode.function",
    "diff": "verbs.diff.function",
    "doctor": "verbs.doctor.function",
    "dump": "verbs.dump.function",
    "examples": "corpus.functions",
    "explain": "verbs.explain.function",
    "export": "verbs.export.function",
    "load": "replay.model",
    "mark": "capture.inside",
    "open": "trace.recording",
    "record": "verbs.record.function",
    "recording": "capture.inside",
    "report": "verbs.report.function",
    "snapshot": "verbs.snapshot.function",
    "start": "verbs.start.function",
    "stats": "verbs.stats.function",
    "step": "capture.inside",
    "steps": "verbs.steps.function",
    "stop": "verbs.stop.function",
    "to_arrow": "verbs.export.function",
    "trim": "verbs.trim.function",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use: neither `decode` nor a program that only marks should wait for the reader."""
        if name == "arithmetic":
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
