"""The summary view: what `explain` says of each process, and a row of totals for each."""

import shlex
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from pushtrace.text.units import counted, duration, duration_between, size
from pushtrace.trace.layout import FileFlag
from pushtrace.verbs.explain.diagnosis_text import account_heading, one_off_facts
from pushtrace.verbs.explain.gpu_use_text import busy_text
from pushtrace.verbs.explain.purposes import CATEGORY_NAMES, PURPOSE_NAMES
from pushtrace.verbs.explain.summary import Summary
from pushtrace.verbs.explain.summary_text import (
    NOTHING_TO_JUDGE,
    idle_text,
    queues_text,
    summary_caveats,
    why_idle_is_unknown,
)
from pushtrace.verbs.report import findings
from pushtrace.verbs.report.account import Tones, chart_causes, parts_of
from pushtrace.verbs.report.contents import Contents, ShownProcess
from pushtrace.verbs.report.costs import Cell, Table, counts, durations, sizes
from pushtrace.verbs.report.links import link, place_link, process_label
from pushtrace.verbs.stats.document import observes_doorbells
from pushtrace.verbs.stats.text import process_details
from pushtrace.verbs.stats.totals import Totals

_Key = TypeVar("_Key", bound=str)


class Figure(NamedTuple):
    label: str
    value: str
    remark: str


class Share(NamedTuple):
    key: str
    name: str
    amount: str
    share: float


def _shares(amounts: Counter[_Key], names: Mapping[_Key, str], unit: Callable[[int], str]) -> list[Share]:
    total = amounts.total()
    return [
        Share(key, names[key], unit(count), count / total)
        for key, count in amounts.most_common()
        if count > 0
    ]


def _idle_figure(summary: Summary) -> Figure:
    if not (summary.idle and summary.working_ns):
        return Figure("GPU idle", "not measured", why_idle_is_unknown(summary))
    least, most = (
        f"{each / summary.working_ns:.0%}" for each in (summary.idle.at_least_ns, summary.idle.at_most_ns)
    )
    amount = duration_between(summary.idle.at_least_ns, summary.idle.at_most_ns)
    remark = f"{amount} of the {duration(summary.working_ns)} from the first work to the last"
    return Figure("GPU idle", most if least == most else f"{least[:-1]} to {most}", remark)


def _figures(summary: Summary, totals: Totals) -> list[Figure]:
    doorbells = counted(totals.doorbells, "doorbell")
    if not observes_doorbells(totals.run):
        doorbells = f"{doorbells} trapped" if totals.doorbells else "doorbells not observed"
    in_graphs = (
        f"{summary.graph_kernels:,} in {counted(summary.graph_launches, 'graph launch', 'graph launches')}"
    )
    calls = f"{counted(summary.calls, 'call')} over {duration(summary.end_ns - summary.begin_ns)}"
    return [
        Figure("GPFIFO entries", f"{totals.entries:,}", doorbells),
        Figure(
            "Commands", size(totals.bytes), f"{size(round(totals.bytes / max(totals.entries, 1)))} an entry"
        ),
        Figure("Kernels", f"{summary.kernels:,}", in_graphs if summary.graph_launches else "none in graphs"),
        Figure("Copies", f"{summary.copies:,}", f"{size(summary.copied_bytes)} moved"),
        Figure("In the driver", duration(summary.host_ns_by_purpose.total()), calls),
        _idle_figure(summary),
    ]


def _gpu_facts(summary: Summary) -> list[tuple[str, str]]:
    facts = [(f"GPU {gpu.gpu} busy", busy_text(gpu)) for gpu in summary.gpus] + [("Idle", idle_text(summary))]
    return [*facts, ("Queues", queues_text(summary))] if summary.queues else facts


def opening_process(contents: Contents) -> int:
    """The one that failed first, or else the rank that `explain` shows, or else the first that has work."""
    pids = [each.pid for each in contents.failures[0]]
    pids += [ranks.shown.process.pid for ranks in contents.ranks[:1] if ranks]
    pids += [each.process.pid for each in contents.shown if each.summary.kernels or each.summary.copies]
    return next((index for pid in pids if (index := contents.index_of(0, pid)) is not None), 0)


def summary_of(contents: Contents, shown: ShownProcess, tones: Tones) -> dict[str, object]:
    summary, process, diagnosis = shown.summary, shown.process, shown.summary.diagnosis
    parts, (of_steps, of_one_offs) = parts_of(summary, tones), findings.findings_of(shown)
    in_account = {part.name for part in parts}
    details = [line.strip() for line in process_details(process, shown.totals["api"].pauses[process])]
    if process.file.flags & FileFlag.REDACTED:
        details.append("redacted: data, arguments and code are zeros")
    return {
        "label": process_label(contents, shown.side, process),
        "command": shlex.join(process.command) or "(command line redacted)",
        "host": process.host,
        "details": details,
        "figures": _figures(summary, shown.totals["api"]),
        "rank": f"rank {process.rank}",
        "ranks": findings.ranks_of(contents, shown.side),
        "verdict": summary.verdict or [NOTHING_TO_JUDGE],
        "account_heading": account_heading(diagnosis.typical),
        "parts": parts,
        "repeats": diagnosis.periods.repeats,
        "other_causes": [each for each in chart_causes(summary, tones) if each.name not in in_account],
        "counted_steps": counted(diagnosis.counted.steps, "step"),
        "findings": of_steps,
        "kernels": findings.costliest_kernels(shown),
        "one_offs": [
            (label, text.replace("\N{NO-BREAK SPACE}", " "))
            for label, text in one_off_facts(diagnosis, has_times=summary.has_times)
        ],
        "slowest": findings.slowest_of(shown),
        "one_off_findings": of_one_offs,
        "caveats": list(summary_caveats(summary)) if summary.entries else [],
        "gpu": _gpu_facts(summary),
        "longest_idle": [
            (
                duration_between(each.at_least_ns, each.at_most_ns),
                place_link(shown.index, each.call, each.entry),
            )
            for each in summary.longest_idle
        ],
        "shares": {
            "Host time in the driver": _shares(summary.host_ns_by_purpose, PURPOSE_NAMES, duration),
            "Command bytes, by what sent them": _shares(summary.bytes_by_purpose, PURPOSE_NAMES, size),
            "Command bytes, by what they are": _shares(summary.bytes_by_category, CATEGORY_NAMES, size),
        },
    }


def process_rows(contents: Contents) -> Table | None:
    """None for one process."""
    everyone = [(side, totals) for side, of_run in enumerate(contents.totals) for totals in of_run]
    if len(everyone) == 1:
        return None
    indexes = {shown.process: shown.index for shown in contents.shown}
    names, states = [], []
    for place, (side, totals) in enumerate(everyone):
        process = totals.run.processes[0]
        target = link("summary", indexes[process]) if process in indexes else None
        label = process_label(contents, side, process) + (f" on {process.host}" if process.host else "")
        names.append(Cell(label, place, target=target))
        state = [process.mode, "complete" if process.complete else "INCOMPLETE"]
        state += [f"{process.lost:,} LOST"] * bool(process.lost)
        states.append(Cell(", ".join(state), process.lost + (not process.complete)))
    return Table(
        "Processes",
        {
            "process": names,
            "recording": states,
            "calls": counts([sum(row.count for row in totals.rows) for _, totals in everyone]),
            "entries": counts([totals.entries for _, totals in everyone]),
            "bytes": sizes([totals.bytes for _, totals in everyone]),
            "host time": durations([sum(row.host_ns for row in totals.rows) for _, totals in everyone]),
        },
    )
