"""`pushtrace stats`: a recording's totals."""

import click

import pushtrace
from pushtrace.analysis import health
from pushtrace.analysis.selection import Selection
from pushtrace.analysis.stats import GROUPINGS, Grouping, gather_stats
from pushtrace.cli.reading import reading, report_health, selects_calls
from pushtrace.trace.recording import Recording
from pushtrace.views.calls import Document
from pushtrace.views.stats import stats_json, stats_lines, title
from pushtrace.views.terminal import print_json_lines, print_lines


def _steps(recording: Recording, selection: Selection) -> tuple[Document, list[str]]:
    # They need the model, which the other groupings should not wait to import.
    from pushtrace.analysis.step_stats import gather_steps
    from pushtrace.views.steps import steps_json, steps_lines

    with reading(recording, "Measuring steps"):
        kinds = gather_steps(recording, selection)
    return {"steps": steps_json(kinds)}, list(steps_lines(kinds))


@click.command("stats", short_help="Total a recording's entries and bytes, by call, kernel, range or line.")
@click.argument("trace")
@click.option(
    "--by",
    type=click.Choice(GROUPINGS),
    default="api",
    show_default=True,
    help="What a row stands for.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@selects_calls
def command(trace: str, by: Grouping, as_json: bool, selection: Selection) -> None:
    """Show how much TRACE's program sent to the GPU, and which calls sent it."""
    recording = selection.processes_of(pushtrace.open(trace))
    if not as_json:
        print_lines([title(recording)])
    with reading(recording):
        stats = gather_stats(recording, selection, by)
    steps, steps_text = _steps(recording, selection) if by == "range" else ({}, [])
    if as_json:
        print_json_lines([stats_json(stats) | steps])
    else:
        print_lines([*stats_lines(stats), *steps_text])
    report_health(stats.recording, health.silent_launches(stats))
