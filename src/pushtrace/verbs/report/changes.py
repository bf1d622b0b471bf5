"""The diff view: `diff`'s own words, with links to the calls on both sides."""

from pushtrace.verbs.diff.changes import Change
from pushtrace.verbs.diff.comparison import Comparison
from pushtrace.verbs.diff.text import (
    change_body,
    change_headline,
    kernel_names,
    remarks_on,
    totals_rows,
    verdict_text,
)
from pushtrace.verbs.diff.time.text import time_sections
from pushtrace.verbs.report.contents import Contents
from pushtrace.verbs.report.links import Link, place_link

MOST_CHANGES = 200


def _examples(change: Change, contents: Contents) -> dict[str, list[Link]]:
    return {
        "AB"[side]: links
        for side, places in enumerate(zip(*change.examples, strict=True))
        if (links := [place_link(contents.index_of(side, p.pid), p.call, p.entry) for p in places if p])
    }


def diff_of(comparison: Comparison, contents: Contents) -> dict[str, object]:
    kernels = kernel_names(comparison)
    return {
        "verdict": comparison.verdict,
        "headline": verdict_text(comparison),
        "time": time_sections(comparison.time) if comparison.time else [],
        "totals": totals_rows(comparison)[1:],
        "remarks": list(remarks_on(comparison)),
        "changes": [
            {
                "kind": change.kind,
                "headline": change_headline(change, is_bare=False),
                "lines": list(change_body(change, kernels, shows_all=False)),
                "examples": _examples(change, contents),
            }
            for change in comparison.changes[:MOST_CHANGES]
        ],
        "more": max(len(comparison.changes) - MOST_CHANGES, 0),
    }
