"""Record and decode the hardware commands that CUDA sends to the GPU.

Only the names in `__all__` are public. Every submodule is private, and may change in any release.

PYTEST_DONT_REWRITE: pytest would warn of a plugin's package that a program imported before `pytest.main`.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pushtrace.capture.inside import mark, recording
    from pushtrace.errors import PushtraceError
    from pushtrace.hw.methods import Method
    from pushtrace.trace.events import Call, Channel, Frame, Gpu, Ioctl, Submission
    from pushtrace.trace.recording import Process, Recording, open

__all__ = [
    "Call",
    "Channel",
    "Frame",
    "Gpu",
    "Ioctl",
    "Method",
    "Process",
    "PushtraceError",
    "Recording",
    "Submission",
    "mark",
    "open",
    "recording",
]

_HOMES = {
    "capture.inside": ("mark", "recording"),
    "errors": ("PushtraceError",),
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
