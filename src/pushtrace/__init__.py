"""Record and decode the hardware commands that CUDA sends to the GPU.

Only the names in `__all__` are public. Every submodule is private, and may change in any release.
"""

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
