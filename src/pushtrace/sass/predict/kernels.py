"""Chooses the kernels that `sass predict` runs."""

import contextlib
import itertools
from collections.abc import Generator
from pathlib import Path

from pushtrace.errors import PushtraceError
from pushtrace.sass.architectures import parse_targets
from pushtrace.sass.cubin.files import abridged
from pushtrace.sass.cubin.formats import is_recording
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.options import kernels_of
from pushtrace.text.names import demangle
from pushtrace.text.phrases import first_few
from pushtrace.text.terminal import warn
from pushtrace.trace.selection import Selection

MOST_KERNELS = 16
_MOST_READ, _MOST_NAMED = 128, 8
_MODELLED_SM = 90
_MODELLED = f"sm_{_MODELLED_SM}"
_ONLY_HOPPER = f"only {_MODELLED} and {_MODELLED}a are modelled"


def _for_hopper(path: Path, selection: Selection, arch: str | None) -> Generator[Kernel]:
    if arch and parse_targets(arch).sms != (_MODELLED_SM,):
        raise PushtraceError(f"{_ONLY_HOPPER}, not {arch}: leave --arch out, or give one of those")
    try:
        yield from kernels_of(path, selection, arch or _MODELLED)
    except PushtraceError:
        # If the trouble is the architecture, its cure is not the usual one of changing --arch.
        with contextlib.closing(kernels_of(path, selection, None)) as others:
            other = next(others)
        if other.sm == _MODELLED_SM:
            raise
        raise PushtraceError(
            f"{path} has code for {other.arch}, and {_ONLY_HOPPER}: compile it with -arch={_MODELLED}"
        ) from None


def chosen_kernels(path: Path, selection: Selection, arch: str | None, *, for_one: list[str]) -> list[Kernel]:
    """Return the kernels to predict. `for_one` names the given options that allow only one kernel."""
    name = selection.kernel
    with contextlib.closing(_for_hopper(path, selection, arch)) as every:
        # A library is not read to its end only to be refused. A whole name may come last, though.
        found = list(every if name else itertools.islice(every, _MOST_READ))
    found = [each for each in found if name in (each.name, demangle(each.name))] or found
    distinct = list({(each.name, each.code): each for each in found}.values())
    # A device function has no launch of its own.
    kernels = [each for each in distinct if each.info()] or distinct
    names = list(dict.fromkeys(each.name for each in kernels))
    if len(kernels) <= (1 if for_one else MOST_KERNELS):
        return kernels
    if len(names) == 1:
        warn(f"{abridged(names[0])} has {len(kernels)} versions: this is the first, in {kernels[0].origin}")
        return kernels[:1]
    why = f"{for_one[0]} is for one kernel" if for_one else f"at most {MOST_KERNELS} are predicted at once"
    examples = first_few(list(map(abridged, names)), _MOST_NAMED)
    if is_recording(path) and not name:
        examples = "those that `pushtrace stats --by kernel` ranks by GPU time"
    raise PushtraceError(f"{path} has several kernels, and {why}: choose with --kernel among {examples}")
