"""A process's summary as text: the verdict first, and bytes and queues last."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from pushtrace.text.units import counted, duration, duration_between, size
from pushtrace.text.wrapping import listed, wrapped
from pushtrace.trace.idle import why_no_times
from pushtrace.verbs.dump.events import process_title
from pushtrace.verbs.explain.diagnosis_text import account_lines, finding_lines, kernel_lines, one_off_lines
from pushtrace.verbs.explain.gpu_use_text import busy_text
from pushtrace.verbs.explain.purposes import CATEGORY_NAMES, PURPOSE_NAMES
from pushtrace.verbs.explain.summary import Summary

_Key = TypeVar("_Key")

NOTHING_TO_JUDGE = "No kernel or copy was recorded here, so there is nothing to find patterns in."
_LABEL_WIDTH = 11


def _shares(amounts: Counter[_Key], names: Mapping[_Key, str], unit: Callable[[int], str]) -> str:
    return listed(f"{names[key]} {unit(amount)}" for key, amount in amounts.most_common() if amount)


def _work(summary: Summary) -> str:
    kernels = f"{summary.kernels:,} of the program's kernels"
    copies = counted(summary.copies, "copy", "copies")
    if summary.graph_launches:
        launches = counted(summary.graph_launches, "graph launch", "graph launches")
        kernels += f" ({summary.graph_kernels:,} in {launches})"
    if summary.copies:
        copies += f" ({size(summary.copied_bytes)})"
    span = duration(summary.end_ns - summary.begin_ns)
    return f"{kernels} and {copies}, in {counted(summary.calls, 'call')} over {span}"


def why_idle_is_unknown(summary: Summary) -> str:
    if summary.has_times:
        return "it takes a launch, copy or fill with times"
    if summary.has_samples:
        return "it takes two launches, copies or fills"
    return "there are no GPU times, and no samples of the channels' progress counters"


def idle_text(summary: Summary) -> str:
    if not (idle := summary.idle) or not summary.working_ns:
        return f"not measured: {why_idle_is_unknown(summary)}"
    span = f"the {duration(summary.working_ns)} from the first work to the last"
    text = f"{duration_between(idle.at_least_ns, idle.at_most_ns)} of {span}"
    if len(summary.gpus) > 1:
        text += ", on all GPUs at once"
    if idle.unmeasured_ns:
        unknown = (
            "recording was paused, or entries are missing"
            if summary.has_times
            else "the counters cannot tell"
        )
        text += f" (for {duration(idle.unmeasured_ns)} {unknown})"
    return text


def _longest_idle(summary: Summary) -> str:
    longest = [
        f"{duration_between(each.at_least_ns, each.at_most_ns)} before "
        + (f"entry {each.entry}" if each.call is None else f"call {each.call}")
        for each in summary.longest_idle
    ]
    return f"; the longest: {listed(longest)}" if longest else ""


def queues_text(summary: Summary) -> str:
    queue = max(summary.queues, key=lambda each: each.deepest)
    depth = f"{queue.deepest:,} of {queue.ring_entries:,} entries"
    return f"deepest on channel {queue.channel}: {depth}, median {queue.median:,}"


def _facts(summary: Summary) -> Iterator[tuple[str, str]]:
    """A label and a line of text for each part of the summary."""
    sent, host = summary.bytes_by_purpose, summary.host_ns_by_purpose
    yield "work", _work(summary)
    entries = counted(summary.entries, "entry", "entries")
    yield "commands", f"{size(sent.total())} in {entries}: {_shares(sent, PURPOSE_NAMES, size)}"
    yield "made of", _shares(summary.bytes_by_category, CATEGORY_NAMES, size)
    if host.total():
        yield "host time", f"{duration(host.total())} in the driver: {_shares(host, PURPOSE_NAMES, duration)}"
    for gpu in summary.gpus:
        yield f"GPU {gpu.gpu} busy", busy_text(gpu)
    yield "GPU idle", idle_text(summary) + _longest_idle(summary)
    if summary.queues:
        yield "queues", queues_text(summary)


def summary_caveats(summary: Summary) -> Iterator[str]:
    if summary.diagnosis.patterns and not summary.diagnosis.has_lines:
        yield "No source lines were recorded. For a program that is not Python, record with --stacks."
    if (mode := summary.process.mode) != "relay":
        yield f"The times include the microseconds that {mode} mode adds to a doorbell."
    if not summary.has_times:
        bounds = ", so idle time has two bounds, and losses are the upper one" if summary.idle else ""
        yield f"There are no GPU times{bounds}: {why_no_times(summary.process)}."
    if not summary.has_samples:
        yield "Without progress samples, a full ring cannot be seen."
    if summary.unattributed_entries:
        entries = counted(summary.unattributed_entries, "entry", "entries")
        yield f"The patterns leave out {entries} that no one call is known to have sent."


def _headed(heading: str, lines: list[str]) -> list[str]:
    return [heading, *lines] if lines else []


def _sections(summary: Summary) -> Iterator[list[str]]:
    diagnosis, has_times = summary.diagnosis, summary.has_times
    yield [line for text in summary.verdict for line in wrapped(text)] or [NOTHING_TO_JUDGE]
    if summary.verdict:
        yield list(account_lines(diagnosis.typical, has_times=has_times))
    findings = list(finding_lines(diagnosis.patterns, diagnosis.counted))
    kernels = list(kernel_lines(diagnosis.kernels, diagnosis.counted.steps))
    one_offs = list(one_off_lines(diagnosis, has_times=has_times))
    if diagnosis.periods.repeats:
        steps = counted(diagnosis.counted.steps, "step")
        yield _headed(f"Findings in {steps}, by the time that they lose:", findings)
        yield kernels
        yield _headed("One-off costs, and the slowest steps and calls:", one_offs)
    else:
        yield _headed("One-off costs, by the time that they lose:", findings)
        yield _headed("The slowest calls:", one_offs)
        yield kernels
    facts = (
        line for label, text in _facts(summary) for line in wrapped(text, f"  {label:{_LABEL_WIDTH - 1}} ")
    )
    yield ["Commands and queues, start-up included:", *facts]
    yield list(summary_caveats(summary))


def summary_lines(summary: Summary) -> Iterator[str]:
    yield process_title(summary.process)
    if not summary.entries:
        yield f"  {counted(summary.calls, 'call')}, which sent nothing to the GPU"
        return
    for section in filter(None, _sections(summary)):
        yield from ("", *section)
