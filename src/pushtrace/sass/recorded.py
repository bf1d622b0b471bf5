"""The machine code that a recording's launches pointed at, as the driver uploaded it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pushtrace.errors import PushtraceError
from pushtrace.sass.architectures import ARCH_OF_COMPUTE_CLASS, Targets, parse_targets
from pushtrace.sass.cubin.bare import bare_kernels, uploaded_kernel
from pushtrace.sass.cubin.files import abridged, no_such_arch, no_such_kernel
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.text.progress import progress
from pushtrace.text.terminal import warn
from pushtrace.trace import health
from pushtrace.trace.columns import distinct
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.reader import ProcessReader, Run, open_run
from pushtrace.trace.schema import Op, Want
from pushtrace.trace.selection import Selection


class _Launched(NamedTuple):
    name: str
    arch: str | None
    code: bytes | None


def _launched(process: ProcessReader, selection: Selection) -> Iterator[_Launched]:
    """The first chosen launch of each kernel that came to lie at an address."""
    seen: set[int] = set()
    # Names are matched later, so that an error can list the kernels that did run.
    for batch in replace(selection, kernel=None).batches(process, Want.OPERATIONS | Want.CODE):
        catalog, launches = batch.catalog, batch.operations[batch.operations.op == Op.LAUNCH]
        for launch in launches.rows[distinct(launches.code)[0]]:
            if (row := int(launch["code"])) in seen:
                continue
            seen.add(row)
            channel = catalog.channels[batch.entries.channel[launch["entry"]]]
            unnamed = f"{'driver' if launch['is_internal'] else 'kernel'}_at_{launch['source']:#x}"
            yield _Launched(
                catalog.texts[launch["kernel"]] or unnamed,
                next(filter(None, map(ARCH_OF_COMPUTE_CLASS.get, channel.engine_classes)), None),
                uploaded_kernel(catalog.text_bytes(catalog.code.bytes[row]), catalog.code.is_whole[row]),
            )


def _why_missing(run: Run) -> str:
    flags = [process.file.flags for process in run.processes]
    if any(each & FileFlag.REDACTED for each in flags):
        return "it is redacted, so use the original"
    if any(each & (FileFlag.PAUSED | FileFlag.DROPPED | FileFlag.TRIMMED) for each in flags):
        return "record the whole run, with --code"
    return "record again with --code"


def _kernels(launched: list[_Launched], origin: str) -> Iterator[Kernel]:
    for arch in dict.fromkeys(each.arch for each in launched):
        batch = [(name, code) for name, its_arch, code in launched if its_arch == arch and code]
        yield from bare_kernels(batch, arch or "", origin)


def recorded_kernels(
    run: Run, path: Path, selection: Selection, arch: str | None, left_out: Callable[[str], None]
) -> list[Kernel]:
    """Each chosen kernel that ran, once, in the order of their first launches. It is an error if none did."""
    targets = parse_targets(arch) if arch else Targets()
    every = dict.fromkeys(each for process in run.processes for each in _launched(process, selection))
    if not every:
        raise PushtraceError(f"no kernel ran in the chosen calls of {path}: `pushtrace stats` shows what did")
    named = [each for each in every if selection.is_kernel(each.name)]
    if not named:
        raise no_such_kernel(path, selection.kernel or "", (each.name for each in every))
    archs = [each.arch for each in named if each.arch]
    if not archs:
        raise PushtraceError(f"{path} is from a GPU whose architecture is not known: update pushtrace")
    chosen = [each for each in named if each.arch and targets.include(each.arch)]
    if not chosen:
        raise no_such_arch(path, archs, arch)
    if missing := [each.name for each in chosen if not each.code]:
        others = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
        message = f"{path} lacks the code of {abridged(missing[0])}{others}: {_why_missing(run)}"
        if len(missing) == len(chosen):
            raise PushtraceError(message)
        left_out(message)
    return list(_kernels(chosen, str(path)))


def read_recorded_kernels(
    path: Path, selection: Selection, arch: str | None, left_out: Callable[[str], None]
) -> list[Kernel]:
    """Return each selected kernel that ran, once. `left_out` is told if some are missing, or may be."""
    run = selection.processes_in(open_run(path))
    with progress("Reading", [process.file for process in run.processes]):
        kernels = recorded_kernels(run, path, selection, arch, left_out)
    for caveat in health.caveats(run):
        warn(caveat)
    if broken := health.breakage(run):
        raise PushtraceError(broken)
    if run.lost or not run.complete:
        left_out(f"{path} may lack kernels that ran: record the whole run again")
    return kernels
