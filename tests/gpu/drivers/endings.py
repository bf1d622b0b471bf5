"""End a program in each way, and note its output, its status and what its last kernel wrote."""

import os
import sys

from tests.gpu.drivers import Setting, main, outcome_of

ENDINGS = ("exit", "_exit", "fork", "SIGSEGV", "SIGTRAP")


def end_once(setting: Setting, ending: str) -> dict:
    # The driver can pin a file in memory, but not one on a disk.
    with os.fdopen(os.memfd_create("last-word"), "rb") as page:
        descriptor = page.fileno()
        os.ftruncate(descriptor, os.sysconf("SC_PAGE_SIZE"))
        command = [*setting.command(setting.folder / f"trace-{ending}"), ending, str(descriptor)]
        seen = outcome_of(command, pass_fds=[descriptor])
        return seen | {"last_word": int.from_bytes(page.read(4), sys.byteorder)}


if __name__ == "__main__":
    main(lambda setting: {ending: end_once(setting, ending) for ending in ENDINGS})
