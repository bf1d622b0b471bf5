"""`study arithmetic`: its tables and summary."""

from collections.abc import Iterator

from pushtrace.studies.arithmetic.rows import Agreement, Dots, Function, Probes
from pushtrace.studies.page import ABSENT, Table
from pushtrace.studies.results import Results

TITLE = "Arithmetic"
LEGEND = "The model is pushtrace.arithmetic. A result differs if any bit does, also of a zero or a NaN."
_ADDING = ("order", "aligned_to", "width", "terms", "result_bits", "result")
_EDGES = (
    "subnormals",
    "lowest_bit",
    "overflow",
    "cancelled",
    "inf_times_0",
    "inf_minus_inf",
    "minus_0",
    "nan",
)


def _answers(title: str, results: Results, questions: tuple[str, ...], note: str) -> Table:
    header = ["instruction", "types", *(question.replace("_", " ") for question in questions)]
    rows = [
        [row.instruction, row.types, *(row.answers.get(question, ABSENT) for question in questions)]
        for row in results.of(Probes)
    ]
    return Table(title, header, rows, note, text_columns=len(header))


def _share(row: Agreement) -> str:
    """Round down, so that only a perfect match is 100%."""
    return f"{(row.compared - row.different) * 10**6 // row.compared / 10**4:g}%"


def tables(results: Results) -> Iterator[Table]:
    yield _answers(
        "How the tensor cores add",
        results,
        _ADDING,
        "The types are those of the accumulator, A and B. The order says how many products are added at "
        "once, and when the accumulator c is. Each term is rounded to `width` bits below the largest "
        "exponent, and their sum to `result bits` after its leading one.",
    )
    yield _answers(
        "Edge cases",
        results,
        _EDGES,
        "`lowest bit` is the smallest product that can change a result. `overflow` is the product of the "
        "largest values, and `cancelled` is that plus its negative. `minus 0` is a sum of negative zeros. A "
        "dash means that the types cannot show it.",
    )
    yield Table(
        "Random dot products against the model",
        ["instruction", "types", "compared", "different"],
        [[row.instruction, row.types, f"{row.compared:,}", f"{row.different:,}"] for row in results.of(Dots)],
        text_columns=2,
    )
    yield Table(
        "Special functions against the model",
        ["function", "inputs", "different", "exact", "worst ulps"],
        [
            [row.function, f"{row.compared:,}", f"{row.different:,}", _share(row), f"{row.worst_ulps:,}"]
            for row in results.of(Agreement)
        ],
    )
    yield Table(
        "Special functions against exact results",
        ["function", "from", "to", "worst error", "worst ulps"],
        [
            [
                row.function,
                *(f"{end:.3g}" for end in row.interval),
                f"{max(row.errors):.2e}",
                f"{max(row.errors_ulps):.3g}",
            ]
            for row in results.of(Function)
        ],
    )


def summary(results: Results) -> dict[str, object]:
    rows: list[Dots | Agreement] = [*results.of(Dots), *results.of(Agreement)]
    return {"compared": sum(row.compared for row in rows), "different": sum(row.different for row in rows)}
