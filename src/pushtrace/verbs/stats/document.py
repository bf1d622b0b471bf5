"""A run's totals and its kinds of step, as JSON."""

from dataclasses import asdict

from pushtrace.hw.classes import class_name
from pushtrace.trace.call_sites import Site
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.reader import ProcessReader, Run
from pushtrace.verbs.explain.gpu_use import GpuBusy
from pushtrace.verbs.gaps import Gap
from pushtrace.verbs.stats.rows import NUMERIC_KEYS, Grouping, Row, known_ns
from pushtrace.verbs.stats.step_kinds import StepKind
from pushtrace.verbs.stats.totals import Totals

Document = dict[str, object]


def _classes(process: ProcessReader) -> list[str]:
    numbers = {
        number
        for channel in process.whole.channels.values()
        for number in (channel.host_class, *channel.engine_classes)
    }
    return sorted(class_name(number) or f"{number:#06x}" for number in numbers)


def _process_json(process: ProcessReader, pauses: list[Gap], uses: list[GpuBusy]) -> Document:
    return {
        "pid": process.pid,
        "rank": process.rank,
        "host": process.host,
        "command": list(process.command),
        "driver": process.driver,
        "gpus": [{"index": gpu.index, "name": gpu.name} for gpu in process.whole.gpus.values()],
        "gpu_use": [use._asdict() for use in uses],
        "classes": _classes(process),
        "channels": len(process.whole.channels),
        "mode": process.mode,
        "complete": process.complete,
        "lost": process.lost,
        "notes": list(process.whole.notes),
        "pauses": [{"begin_ns": begin, "end_ns": end} for _, begin, end in pauses],
        "dropped": bool(process.file.flags & FileFlag.DROPPED),
    }


def _row_json(row: Row, totals: Totals) -> Document:
    keys: dict[Grouping, Document] = {
        "api": {},
        "kernel": {"kernel": row.kernel},
        "range": {"range": row.range},
        "line": (row.site._asdict() if row.site else dict.fromkeys(Site._fields)) | {"thread": row.thread},
    }
    numbers = {key: value_of(row) for key, value_of in NUMERIC_KEYS[totals.by].items()}
    return {"api": row.api, **keys[totals.by], **numbers}


def _has_flag(run: Run, flag: FileFlag) -> bool:
    return any(process.file.flags & flag for process in run.processes)


def observes_doorbells(run: Run) -> bool:
    return run.mode != "none" and not _has_flag(run, FileFlag.RELAY)


def stats_json(totals: Totals) -> Document:
    run = totals.run
    return {
        "mode": run.mode,
        "complete": run.complete,
        "lost": run.lost,
        "doorbells": totals.doorbells,
        "doorbells_observed": observes_doorbells(run),
        "entries": totals.entries,
        "bytes": totals.bytes,
        "gpu_ns": known_ns(totals.gpu),
        "untimed": None if totals.gpu is None else totals.gpu.untimed,
        "fetched_early": totals.fetched_early,
        "launches_without_entries": totals.launches_without_entries,
        "paused": _has_flag(run, FileFlag.PAUSED),
        "dropped": _has_flag(run, FileFlag.DROPPED),
        "kept_setup": asdict(totals.kept_setup),
        "attribution": {
            attribution.name.lower(): {"entries": row.entries, "bytes": row.bytes}
            for attribution, row in totals.by_attribution.items()
        },
        "calls": [_row_json(row, totals) for row in totals.rows],
        "queries": [asdict(row) for row in totals.queries],
        "processes": [
            _process_json(each, totals.pauses[each], totals.gpu_uses.get(each, [])) for each in run.processes
        ],
    }


def steps_json(kinds: list[StepKind]) -> list[Document]:
    return [
        {
            "pid": kind.pid,
            "name": kind.name,
            "source": kind.source,
            "count": kind.count,
            **{name: spread and spread._asdict() for name, spread in kind.spreads.items()},
            "starvation_measured": kind.idle_measured,
            "kernels": kind.kernels,
            "graph_kernels": kind.graph_kernels,
        }
        for kind in kinds
    ]
