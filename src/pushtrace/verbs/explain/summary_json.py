"""A process's summary as JSON. docs/explain.md names the keys."""

from pushtrace.trace.call_sites import Site
from pushtrace.verbs.explain.account.causes import GPU_WORK
from pushtrace.verbs.explain.diagnosis import Account, Diagnosis
from pushtrace.verbs.explain.diagnosis_text import one_off_accounts
from pushtrace.verbs.explain.patterns.pattern import Pattern
from pushtrace.verbs.explain.purposes import CATEGORY_NAMES, PURPOSE_NAMES
from pushtrace.verbs.explain.summary import Summary

_COUNTS = ("calls", "entries", "unattributed_entries", "kernels", "graph_kernels", "graph_launches", "copies")


def site_json(site: Site) -> dict[str, object]:
    return {"file": site.file, "line": site.line, "function": site.function}


def _pattern_json(pattern: Pattern) -> dict[str, object]:
    return {
        "pattern": pattern.name,
        "title": pattern.title,
        "count": pattern.count,
        "steps": pattern.steps,
        "lost_ns": pattern.lost_ns,
        "gain_at_most_ns": pattern.gain_at_most_ns,
        "lines": [site_json(site) | {"lost_ns": lost_ns} for site, lost_ns in pattern.lines],
        "examples": [{"first": calls.start, "last": calls.stop - 1} for calls in pattern.examples],
        "facts": dict(pattern.facts),
        "kernel": pattern.kernel,
        "evidence": pattern.evidence,
        "cure": pattern.cure,
    }


def _account_json(account: Account) -> dict[str, object]:
    parts = [
        {"cause": cause.name.lower(), "ns": amount_ns, "is_gpu_work": cause in GPU_WORK}
        for cause, amount_ns in account.amounts_ns.items()
    ]
    return {
        "steps": account.steps,
        "total_ns": account.total_ns,
        "gpu_busy_ns": account.busy_ns,
        "parts": parts,
    }


def _diagnosis_json(diagnosis: Diagnosis) -> dict[str, object]:
    slowest_calls = [
        each._asdict() | {"site": each.site and site_json(each.site)} for each in diagnosis.slowest_calls
    ]
    return {
        "steps": diagnosis.periods.steps,
        "account": {
            "kind": diagnosis.typical_kind,
            "median_ns": diagnosis.median_ns,
            **_account_json(diagnosis.typical),
        },
        "counted_steps": diagnosis.counted.steps,
        "counted_ns": diagnosis.counted.total_ns,
        "patterns": [_pattern_json(pattern) for pattern in diagnosis.patterns],
        "one_off": {
            **{
                label.replace("-", "_").replace(" ", "_"): _account_json(account)
                for label, account in one_off_accounts(diagnosis).items()
            },
            "patterns": [_pattern_json(pattern) for pattern in diagnosis.one_off_patterns],
            "slowest_steps": [
                each._asdict() | {"cause": each.cause.name.lower()} for each in diagnosis.slowest_steps
            ],
            "slowest_calls": slowest_calls,
        },
    }


def summary_json(summary: Summary) -> dict[str, object]:
    kernels, has_times = summary.diagnosis.kernels, summary.has_times
    return {
        "pid": summary.process.pid,
        "rank": summary.process.rank,
        "verdict": summary.verdict,
        **_diagnosis_json(summary.diagnosis),
        "costliest_kernels": [each._asdict() for each in kernels.costliest] if has_times else None,
        "kernel_gpu_ns": kernels.gpu_ns if kernels.timed else None,
        "untimed_kernels": kernels.untimed,
        **{name: getattr(summary, name) for name in _COUNTS},
        "copied_bytes": summary.copied_bytes,
        "bytes": summary.bytes_by_purpose.total(),
        "bytes_by_category": {category: summary.bytes_by_category[category] for category in CATEGORY_NAMES},
        "bytes_by_purpose": {purpose: summary.bytes_by_purpose[purpose] for purpose in PURPOSE_NAMES},
        "host_ns_by_purpose": {purpose: summary.host_ns_by_purpose[purpose] for purpose in PURPOSE_NAMES},
        "gpus": [gpu._asdict() for gpu in summary.gpus] if has_times else None,
        "idle": summary.idle
        and {
            **summary.idle._asdict(),
            "of_ns": summary.working_ns,
            "clock_uncertainty_ns": summary.clock_uncertainty_ns,
            "longest": [each._asdict() for each in summary.longest_idle],
        },
        "queues": [queue._asdict() for queue in sorted(summary.queues)],
    }
