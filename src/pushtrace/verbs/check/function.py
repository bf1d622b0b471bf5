"""`check`: faults and endless waits, in a recording or in bare pushbuffers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Unpack

from pushtrace.errors import PushtraceError
from pushtrace.trace.bare import Form
from pushtrace.trace.health import nothing_recorded
from pushtrace.trace.reader import Run
from pushtrace.trace.selection import Selection
from pushtrace.verbs.answer import Answer, warn_caller
from pushtrace.verbs.bare_sources import named_commands, refuse_form_without_arch
from pushtrace.verbs.check.checking import Checked, check_files, check_recording
from pushtrace.verbs.check.races.results import Effort
from pushtrace.verbs.check.result import CheckResult
from pushtrace.verbs.check.text import check_json, check_lines
from pushtrace.verbs.selecting import (
    Select,
    Trace,
    opened,
    refuse_for_bare_files,
    require_unbroken,
    selection_of,
)


def answer_check(checked: Checked, runs: Sequence[Run], *, must_be_whole: bool) -> Answer:
    def closing_warnings() -> Iterable[str]:
        require_unbroken(*runs)
        if must_be_whole and checked.is_clean and checked.losses:
            raise PushtraceError(
                f"a part of the run was not checked ({', '.join(checked.losses)}): "
                "record all of it, or add --allow-loss to accept that"
            )
        return ()

    has_findings = not checked.is_clean
    return Answer(lambda: [check_json(checked)], lambda: check_lines(checked), closing_warnings, has_findings)


def check_sources(
    sources: Sequence[Trace | bytes],
    selection: Selection,
    arch: str | None,
    memory: Mapping[int, bytes],
    mappings: Mapping[int, int],
    form: Form | None,
    effort: Effort = Effort.USUAL,
) -> tuple[Checked, list[Run]]:
    """The result, and the run that was read for it unless the sources are bare."""
    refuse_form_without_arch(form, arch)
    if arch:
        refuse_for_bare_files(selection)
        files = [
            named_commands(source, f"channel {number}", form) for number, source in enumerate(sources, 1)
        ]
        if not any(data for _, data in files):
            raise PushtraceError("there is nothing to check: the files hold no commands")
        return check_files(files, arch, memory, mappings, effort), []
    trace, *others = sources
    if others or memory or mappings or isinstance(trace, bytes):
        raise PushtraceError("name one recording, or add --arch to check bare pushbuffer files")
    run = selection.processes_in(opened(trace))
    checked = check_recording(run, selection, effort)
    if checked.is_clean and (reason := nothing_recorded(checked.entries or 0, checked.setup_entries)):
        require_unbroken(run)
        if selection.narrows_calls and not checked.entries:
            reason = "the selection matches no commands, and `pushtrace dump` lists the calls"
        raise PushtraceError(f"there is nothing to check: {reason}")
    return checked, [run]


def check(
    source: Trace | bytes,
    *more: Trace | bytes,
    arch: str | None = None,
    memory: Mapping[int, bytes] | None = None,
    mappings: Mapping[int, int] | None = None,
    form: Form | None = None,
    races: bool = True,
    all_kernels: bool = False,
    **select: Unpack[Select],
) -> CheckResult:
    """Check a recording or, with `arch`, bare pushbuffers, one a channel.

    For those, `memory` has the bytes that the CPU put at each address, and `mappings` each range's size.
    `form` is as for `decode`. `races=False` leaves out the rule `race`, and with `all_kernels` that rule
    reads even the kernels that it would skip to save time.
    Raises `PushtraceError` if there is nothing to check.
    """
    selection, effort = selection_of(select), Effort.of(races=races, all_kernels=all_kernels)
    checked, runs = check_sources(
        [source, *more], selection, arch, memory or {}, mappings or {}, form, effort
    )
    result = CheckResult(answer_check(checked, runs, must_be_whole=False))
    if not result.complete:
        warn_caller(["only what was recorded was checked, which is not the whole run: print the result"])
    return result
