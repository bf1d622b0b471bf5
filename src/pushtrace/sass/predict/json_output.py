"""A prediction as JSON. docs/sass-predict.md lists the keys."""

import functools
import json
from collections.abc import Iterable, Iterator, Mapping

from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.predict.grid.output import estimate_json
from pushtrace.sass.predict.prediction import Cause
from pushtrace.sass.predict.profile import Cost, WarpProfile, waits_by_cause
from pushtrace.sass.predict.report import KernelReport

Document = dict[str, object]


def _with_list(document: Document, key: str, items: Iterable[str]) -> str:
    """Add a list of items that are JSON text already. Encoding millions of issues one by one is slow."""
    return f'{json.dumps(document)[:-1]}, "{key}": [{", ".join(items)}]}}'


def _cost(report: KernelReport, cost: Cost) -> Document:
    return {
        "count": cost.count,
        "issue": cost.first_issue,
        "waits": {cause: cycles for cause, cycles in waits_by_cause([cost]).items() if cycles},
        "producers": [
            {"offset": report.offset(producer), "cycles": cycles}
            for (_, producer), cycles in cost.waits.most_common()
            if producer is not None
        ],
    }


def _instruction(report: KernelReport, position: int, cost: Cost) -> Document:
    instruction, own = report.kernel.instructions[position], report.followed.totals.costs.get(position)
    return {
        "offset": instruction.offset,
        "text": instruction.text,
        **_cost(report, cost),
        "followed": own and _cost(report, own),
    }


def _issues(report: KernelReport, warp: WarpProfile) -> Iterator[str]:
    offsets = [each.offset for each in report.kernel.instructions]

    def wait(cause: Cause, cycles: int, producer: int | None) -> Document:
        return {"cause": cause, "cycles": cycles, "producer": None if producer is None else offsets[producer]}

    listed = functools.cache(lambda waits: json.dumps([wait(*each) for each in waits]))
    for position, cycle, waits, done in warp.run.issues:
        yield f'{{"offset": {offsets[position]}, "cycle": {cycle}, "done": {done}, "waits": {listed(waits)}}}'


def _run(report: KernelReport, warp: WarpProfile, with_issues: bool) -> str:
    document: Document = {
        "warp": warp.run.warp,
        "sub_core": warp.run.sub_core,
        "cycles": warp.end,
        "issued": warp.totals.issued,
        "waits": warp.totals.waits,
        "clocks": [{"offset": report.offset(at), "value": value} for at, value in warp.run.clocks],
    }
    return _with_list(document, "issues", _issues(report, warp)) if with_issues else json.dumps(document)


def report_json(report: KernelReport, *, with_issues: bool = False) -> str:
    profile = report.profile
    document: Document = {
        **report.kernel.identity(),
        "cycles": report.cycles,
        "warps": len(profile.warps),
        "block": report.launch.block,
        "grid": report.launch.grid,
        "cluster": report.launch.cluster,
        "offsets": report.launch.span,
        "launch": report.estimate and estimate_json(report.estimate),
        "gpu": report.gpu,
        "loads_from": report.loads_from,
        "assumptions": report.assumptions,
        "issued": profile.totals.issued,
        "waits": profile.totals.waits,
        "sub_cores": [
            {"sub_core": number, "warps": warps, "issued": issued}
            for number, warps, issued in profile.sub_cores
        ],
        "followed_warp": report.followed.run.warp,
        "instructions": [_instruction(report, *each) for each in profile.totals.costs.items()],
    }
    return _with_list(document, "runs", (_run(report, warp, with_issues) for warp in profile.warps.values()))


def several_json(predicted: Iterable[str], refused: Mapping[Kernel, str]) -> str:
    reasons = [kernel.identity() | {"reason": reason} for kernel, reason in refused.items()]
    return _with_list({"refused": reasons}, "kernels", predicted)
