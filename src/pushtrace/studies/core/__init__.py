"""The experiments of Huerta et al. on one SM, in SASS between clock reads."""

from functools import partial

from pushtrace.errors import PushtraceError
from pushtrace.sass.machine import hopper
from pushtrace.studies.core import description, library
from pushtrace.studies.core.build import Batch, build
from pushtrace.studies.core.compiled.cases import all_cases
from pushtrace.studies.core.compiled.launcher import run_all
from pushtrace.studies.core.compiled.predictions import predict_compiled
from pushtrace.studies.core.compiled.rows import CompiledCase
from pushtrace.studies.core.measuring import measure
from pushtrace.studies.core.predictions import predict_cases
from pushtrace.studies.core.static_analysis import static_analysis_rows
from pushtrace.studies.results import Remark, Results
from pushtrace.studies.session import Announce, Session, run_in_child

_LAUNCHES, _QUICK_LAUNCHES = 5, 1


def _on_hopper(is_quick: bool, announce: Announce) -> Results:
    session = Session("core", is_quick=is_quick, announce=announce)
    session.require_hopper()
    return session.results


def _measure(results: Results, batch: Batch, announce: Announce) -> None:
    announce(f"{len(batch.cases):,} kernels")
    results.rows += measure(batch, _QUICK_LAUNCHES if results.is_quick else _LAUNCHES)


def _measure_compiled(results: Results, announce: Announce) -> None:
    announce(subject := "the compiled experiments")
    launches = _QUICK_LAUNCHES if results.is_quick else _LAUNCHES
    results.rows += run_in_child(subject, partial(run_all, all_cases(), launches))


def run(*, is_quick: bool, announce: Announce) -> Results:
    """Every experiment, and the model with the machine description that they give."""
    results = _on_hopper(is_quick, announce)
    announce("first, the experiments are assembled")
    batch = build(library.built_in())
    _measure(results, batch, announce)
    _measure_compiled(results, announce)
    announce("done; now the model runs each case")
    try:
        machine = description.machine_of(results)
    except PushtraceError as error:
        results.rows.append(Remark(description.SUBJECT, str(error), is_failure=True))
        machine = hopper()
    results.rows += [
        *predict_cases(batch.cases, machine),
        *predict_compiled(results.of(CompiledCase), machine),
    ]
    return results


def run_compiled(*, is_quick: bool, announce: Announce) -> Results:
    """Only the compiled experiments, and the model with the description that comes with pushtrace."""
    results = _on_hopper(is_quick, announce)
    _measure_compiled(results, announce)
    results.rows += predict_compiled(results.of(CompiledCase), hopper())
    return results


def run_selected(batch: Batch, *, is_quick: bool, announce: Announce) -> Results:
    """Some experiments, or a user's own, and the model with the description that comes with pushtrace."""
    results = _on_hopper(is_quick, announce)
    _measure(results, batch, announce)
    results.rows += static_analysis_rows(batch.cases)
    return results


def dry_run(batch: Batch) -> Results:
    """Analyse and predict the cases without a GPU. The results have no platform and no times."""
    return Results("core", is_quick=False, rows=list(static_analysis_rows(batch.cases)))
