"""`pushtrace explain`: a run's story and costliest patterns, or one call's journey."""

from collections.abc import Iterable, Iterator

import click

import pushtrace
from pushtrace.analysis import health
from pushtrace.analysis.journey import Journey, journeys_of
from pushtrace.analysis.selection import Selection
from pushtrace.analysis.story import stories_of
from pushtrace.cli.reading import reading, report_health, selects_calls
from pushtrace.errors import PushtraceError
from pushtrace.views.dump import process_title
from pushtrace.views.explain import explanation_lines, story_json, story_lines
from pushtrace.views.journey import journey_json, journey_lines
from pushtrace.views.terminal import print_json_lines, print_lines


def _titled(journey: Journey) -> Iterator[str]:
    yield process_title(journey.process)
    yield from journey_lines(journey)


def _sections(sections: Iterable[Iterable[str]]) -> Iterator[str]:
    for index, lines in enumerate(sections):
        if index:
            yield ""
        yield from lines


@click.command("explain", short_help="Say where a run's time went and what to do, or follow one call.")
@click.argument("trace")
@click.option("--each", is_flag=True, help="Instead, say in a line what each call told the GPU.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@selects_calls
def command(trace: str, each: bool, as_json: bool, selection: Selection) -> None:
    """Tell the story of TRACE, and rank its costliest patterns, each with evidence and a cure.

    With --calls N, follow that one call from the pushbuffer to the SMs.
    """
    if each and as_json:
        raise PushtraceError("--each is text only: for JSON, use `pushtrace dump --level ops --json`")
    recording, calls = selection.processes_of(pushtrace.open(trace)), selection.calls
    document: dict[str, object] = {}
    if each:
        lines = story_lines(recording, selection)
    elif calls and calls.stop - calls.start == 1:
        with reading(recording):
            journeys = journeys_of(recording, selection, calls.start)
        lines = _sections(map(_titled, journeys))
        document["calls"] = [journey_json(journey) for journey in journeys]
    else:
        with reading(recording):
            stories = stories_of(recording, selection)
        lines = _sections(map(explanation_lines, stories))
        document["processes"] = [story_json(story) for story in stories]
    if as_json:
        state = {"mode": recording.mode, "complete": recording.complete, "lost": recording.lost}
        print_json_lines([state | document])
    else:
        print_lines(lines)
    report_health(recording, health.omissions(recording))
