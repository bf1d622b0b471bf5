"""A comparison, as JSON."""

from collections import Counter
from typing import get_args

from pushtrace.verbs.diff.actions import Value
from pushtrace.verbs.diff.changes import Change
from pushtrace.verbs.diff.comparison import Comparison, Summary
from pushtrace.verbs.diff.details import Aspect
from pushtrace.verbs.diff.time.document import time_json

_TOTALS = {
    "doorbells": "doorbells",
    "entries": "entries",
    "bytes": "bytes",
    "launch": "launches",
    "inline_copies": "inline copies",
    "copy_copies": "engine copies",
    "fill": "fills",
    "upload": "code uploads",
    "waits": "wait calls",
    "timing_entries": "timing entries",
    "timing_bytes": "timing bytes",
}

Pairs = Counter[tuple[Value, Value]]


def totals_of(comparison: Comparison, summary: Summary) -> dict[str, int | None]:
    """Return one side's totals, with None for those that this comparison cannot count."""
    unknown = set() if comparison.has_doorbells else {"doorbells"}
    unknown |= set() if summary.mode else {"entries", "waits", "timing_entries"}
    return {label: None if key in unknown else summary.totals[key] for key, label in _TOTALS.items()}


def details_of(change: Change) -> list[tuple[Aspect, str, Pairs]]:
    found = [(aspect, name, pairs) for (aspect, name), pairs in change.details.items()]
    return sorted(found, key=lambda detail: get_args(Aspect).index(detail[0]))


def _side_json(comparison: Comparison, summary: Summary) -> dict[str, object]:
    totals = {label.replace(" ", "_"): count for label, count in totals_of(comparison, summary).items()}
    return {"name": summary.name, "mode": summary.mode, "processes": summary.processes, **totals}


def _change_json(change: Change) -> dict[str, object]:
    return {
        "kind": change.kind,
        "apis": [{"api": api, "count": count} for api, count in change.apis.most_common()],
        "count": change.count,
        "bytes": change.bytes,
        "kernels": dict(change.kernels.most_common()),
        "details": [
            {
                "aspect": aspect,
                "name": name,
                "values": [{"a": a, "b": b, "count": n} for (a, b), n in pairs.most_common()],
            }
            for aspect, name, pairs in details_of(change)
        ],
        "examples": [{"a": a and a._asdict(), "b": b and b._asdict()} for a, b in change.examples],
    }


def diff_json(comparison: Comparison) -> dict[str, object]:
    return {
        "same": comparison.verdict == "same",
        "verdict": comparison.verdict,
        "complete": not comparison.doubts,
        "a": _side_json(comparison, comparison.a),
        "b": _side_json(comparison, comparison.b),
        "changes": list(map(_change_json, comparison.changes)),
        "kernels_without_code": comparison.kernels_without_code,
        "doubts": comparison.doubts,
        "notes": comparison.notes,
        "time": comparison.time and time_json(comparison.time),
    }
