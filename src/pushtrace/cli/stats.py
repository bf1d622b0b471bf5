"""`pushtrace stats`: a recording's totals."""

import click

import pushtrace
from pushtrace.analysis import health
from pushtrace.analysis.selection import Selection
from pushtrace.analysis.stats import GROUPINGS, Grouping, gather_stats
from pushtrace.cli.reading import reading, report_health, selects_calls
from pushtrace.views.stats import stats_json, stats_lines, title
from pushtrace.views.terminal import print_json_lines, print_lines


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
    if as_json:
        print_json_lines([stats_json(stats)])
    else:
        print_lines(stats_lines(stats))
    report_health(stats.recording, health.silent_launches(stats))
