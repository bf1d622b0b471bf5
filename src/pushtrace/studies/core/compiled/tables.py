"""The report's tables of the compiled experiments."""

from collections.abc import Iterator

from pushtrace.studies.core.compiled.cases import STAGE_BYTES, WARPGROUP
from pushtrace.studies.core.compiled.rows import CompiledCase, PredictedPeriods, Succession
from pushtrace.studies.page import ABSENT, Table
from pushtrace.studies.results import Results

_TOPICS = {
    "Warpgroup products": (
        ("product", "overlapped"),
        "A round is a fence, 1 or 8 products of that width with A in shared memory or registers, and a wait. "
        "An overlapped round has 4, and leaves one group running.",
    ),
    "Beside products": (
        ("beside",),
        "In a round, the first warpgroup runs `size` groups of 8 products, and the second `count` times "
        "64 instructions or 64 KiB of copies. The one that ends first is measured while the other runs.",
    ),
    "Copies": (
        ("bulk", "tile", "copy", "store"),
        "A round of TMA is one copy of `size` bytes, with 1 or 4 in flight. In a round of `copy` (cp.async) "
        "or `store`, each thread moves 16 bytes 1 or 8 times.",
    ),
    "Barriers, atomics and fences": (
        ("",),
        "A round includes the loop, as in `empty_loop`. `count` is the bytes between lanes' words.",
    ),
}
"""Each has the starts of its kernels' names, and a note. The first that matches counts."""


def _topic(case: CompiledCase) -> str:
    return next(title for title, (starts, _) in _TOPICS.items() if case.kernel.startswith(starts))


def _row(case: CompiledCase, model: list[int] | None) -> list[str]:
    periods = [max(round(case.period(group)), 0) for group in range(len(case.few.cycles))]
    measured, predicted = (
        " / ".join(f"{each:,}" for each in row or ()) or ABSENT for row in (periods, model)
    )
    return [
        case.kernel,
        str(case.warps),
        *(f"{each:,}" if each else ABSENT for each in (case.size, case.count)),
        measured,
        predicted,
    ]


def _on_every_sm(case: CompiledCase) -> list[str]:
    moved = STAGE_BYTES if case.kernel.startswith(("copy", "store")) else case.size
    rate = f"{case.blocks * moved / case.period_ns:,.0f}" if moved else ABSENT
    return [
        case.kernel,
        f"{moved:,}" if moved else ABSENT,
        str(case.count or ABSENT),
        rate,
        f"{case.period() / case.period_ns * 1000:,.0f}",
    ]


def tables(results: Results) -> Iterator[Table]:
    cases = results.of(CompiledCase)
    model = {
        (each.kernel, each.warps, each.size, each.count): each.periods
        for each in results.of(PredictedPeriods)
    }
    issues = [each for each in cases if each.kernel.startswith("issue")]
    repeated = [each for each in cases if not each.is_on_every_sm and each not in issues]
    header = ["kernel", "warps", "size", "count", "cycles a round", "the model's"]
    for title, (_, note) in _TOPICS.items():
        own = (each for each in repeated if _topic(each) == title)
        rows = [_row(each, model.get((each.kernel, each.warps, each.size, each.count))) for each in own]
        yield Table(
            title, header, rows, f"{note} With over {WARPGROUP} warps, each warpgroup has its figure."
        )
    rows = [[each.kernel, f"{each.many.cycles[0]:,}"] for each in issues]
    yield Table("Issuing products", ["kernel", "cycles"], rows, "A warp issues 8 or 16, and does not wait.")
    rows = [_on_every_sm(each) for each in cases if each.is_on_every_sm and each.period_ns > 0]
    note = "A block goes round `count` places, and 256 do not stay in L2. About 12 load each `common` tile."
    yield Table("On every SM", ["kernel", "bytes a round", "count", "GB/s", "MHz"], rows, note)
    rows = [[str(each.warps), f"{each.cycles:,}"] for each in results.of(Succession)]
    yield Table("From one block to the next on an SM", ["warps", "cycles"], rows, text_columns=0)
