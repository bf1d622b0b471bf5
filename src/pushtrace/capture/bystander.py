"""Telling a signal that went to our whole process group from one that was meant for us alone.

The kernel does not say which it was. So a process that nobody would pick out stands by in the group, with the
signals blocked. Linux signals a group's newest members first, so it has its copy before we have ours.
"""

import contextlib
import re
import subprocess
from pathlib import Path


class Bystander:
    """Make it while the signals are blocked. Where it cannot start, every signal counts as ours alone."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._unclaimed = 0
        self._start()

    def _start(self) -> None:
        # It waits on a pipe of ours, so it ends when we do, however we do.
        with contextlib.suppress(OSError):
            quiet = subprocess.DEVNULL
            self._process = subprocess.Popen(
                ["cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env={}
            )

    def _pending(self) -> int:
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{self._process.pid}/status").read_text() if self._process else ""
            if line := re.search(r"^ShdPnd:\s*([0-9a-f]+)$", status, re.MULTILINE):
                return int(line[1], 16)
        return 0

    def also_got(self, number: int) -> bool:
        if pending := self._pending():
            # A pending signal cannot be taken back, so another process takes over.
            self._unclaimed |= pending
            self.close()
            self._start()
        bit = 1 << number - 1
        got, self._unclaimed = self._unclaimed & bit, self._unclaimed & ~bit
        return bool(got)

    def close(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
            self._process = None
