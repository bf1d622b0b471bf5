"""The pipeline as SVG: coloured by cause, with tooltips, and with no script."""

import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pushtrace.sass.predict.grid.output import estimate_rows
from pushtrace.sass.predict.report import IN_FLIGHT, ISSUE, CycleCategory, KernelReport, shares
from pushtrace.sass.predict.timeline import MOST_CYCLES, Band, Mark, idle_note, timeline_of
from pushtrace.text.terminal import printable
from pushtrace.text.units import counted, percent

_BAND_CYCLES, _TICK = 120, 10
_MARGIN, _LABELS, _CELL, _ROW, _LINE = 20, 350, 8, 14, 19
_LEFT, _PLOT = _MARGIN + _LABELS, _BAND_CYCLES * _CELL
WIDTH = _LEFT + _PLOT + _MARGIN
_LABEL_CHARACTERS, _TITLE_CHARACTERS, _LINE_CHARACTERS = 51, 95, 180


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


class _Text(NamedTuple):
    x: int
    y: int
    text: str
    classes: str = ""
    tip: str = ""
    tag: str = "text"


class _Box(NamedTuple):
    x: float
    y: int
    width: float
    height: int
    category: CycleCategory
    tip: str = ""
    tag: str = "box"


class _Row(NamedTuple):
    """Labels and boxes that are highlighted together under the pointer."""

    x: int
    y: int
    width: int
    height: int
    shapes: list[_Text | _Box]
    tag: str = "row"


class _Grid(NamedTuple):
    left: int
    right: int
    top: int
    bottom: int
    ticks: list[int]
    tag: str = "grid"


class Drawing:
    """The shapes that templates/drawing.svg draws. Each method adds its part below the last."""

    width = WIDTH

    def __init__(self, report: KernelReport) -> None:
        self._report = report
        self.shapes: list[_Text | _Box | _Row | _Grid] = []
        self._y = _MARGIN

    def line(self, text: str, classes: str = "", space: int = 0, tip: str = "") -> None:
        self._y += space + _LINE
        self.shapes.append(_Text(_MARGIN, self._y - 5, text, classes, tip))

    def heading(self) -> None:
        report = self._report
        self.line(_cut(report.title, _TITLE_CHARACTERS), "title", tip=report.title)
        self.line(report.headline, "strong", space=6)
        self.line(_cut(report.subtitle, _LINE_CHARACTERS), "quiet")
        for name, value in estimate_rows(report.estimate) if report.estimate else ():
            self.line(f"{name.capitalize()}: {value}")
        for sentence in report.assumptions:
            for line in textwrap.wrap(printable(sentence), _LINE_CHARACTERS):
                self.line(line, "quiet")

    def causes(self) -> None:
        """Draw a bar of all warps' cycles, and a legend for it and for the bands."""
        totals = self._report.profile.totals
        spent = dict(shares(totals.issued, totals.waits))
        self.line("Where the cycles went, in the whole run and over all warps", "strong", space=14)
        x = float(_MARGIN)
        for category, cycles in spent.items():
            width = (WIDTH - 2 * _MARGIN) * cycles / totals.cycles
            self.shapes.append(
                _Box(x, self._y + 2, width, 16, category, f"{category.name}: {counted(cycles, 'cycle')}")
            )
            x += width
        self._y += 28
        categories = [*spent, IN_FLIGHT]
        rows = -(-len(categories) // 2)
        for index, category in enumerate(categories):
            left, y = _MARGIN + index // rows * WIDTH // 2, self._y + index % rows * _LINE
            share = percent(spent[category], totals.cycles) if category in spent else ""
            self.shapes += [
                _Box(left, y + 3, 12, 12, category),
                _Text(left + 20, y + 14, category.name),
                _Text(left + 140, y + 14, share, "end"),
                _Text(left + 154, y + 14, category.meaning, "quiet"),
            ]
        self._y += rows * _LINE

    def _tooltip(self, warp: int, mark: Mark) -> str:
        report, (position, cycle, _, done) = self._report, mark.issue
        what = f"issues in cycle {cycle:,}, and is done in {done:,}"
        if mark.wait:
            reason = report.reason(mark.wait.cause, mark.wait.producer)
            what = f"waits {counted(mark.wait.cycles, 'cycle')} ({reason}), and issues in {cycle:,}"
        return f"{report.offset(position):04x} {report.text(position)}\nwarp {warp} {what}"

    def _boxes(self, warp: int, marks: Iterable[Mark], band: range) -> Iterator[_Box]:
        for mark in marks:
            x, width = _LEFT + (mark.cycles.start - band.start) * _CELL, len(mark.cycles) * _CELL
            inset = 1 if mark.category is ISSUE else 5 if mark.category is IN_FLIGHT else 2
            yield _Box(
                x, self._y + inset, width - 1, _ROW - 2 * inset, mark.category, self._tooltip(warp, mark)
            )

    def _row(self, labels: list[_Text], warp: int, marks: Iterable[Mark], band: range) -> None:
        shapes: list[_Text | _Box] = [*labels, *self._boxes(warp, marks, band)]
        self.shapes.append(_Row(_MARGIN, self._y, _LABELS + _PLOT, _ROW, shapes))
        self._y += _ROW

    def _warps(self, band: Band) -> None:
        before = None
        for run, marks in band.warps:
            labels = []
            if run.sub_core != before:
                self._y += 4
                labels.append(_Text(_LEFT - 150, self._y + 11, f"sub-core {run.sub_core}", "code quiet"))
            before = run.sub_core
            classes = "code end" + " strong" * (run is self._report.followed.run)
            labels.append(_Text(_LEFT - 10, self._y + 11, f"warp {run.warp}", classes))
            self._row(labels, run.warp, marks, band.cycles)

    def _instructions(self, band: Band) -> None:
        report, warp = self._report, self._report.followed.run.warp
        if band.instructions:
            self.line(f"Instructions of warp {warp}", "quiet", space=2)
        for marks in band.instructions:
            position = marks[0].issue.position
            code = f"{report.offset(position):04x} {report.text(position)}"
            tip = code if len(code) > _LABEL_CHARACTERS else ""
            label = _Text(_MARGIN, self._y + 11, _cut(code, _LABEL_CHARACTERS), "code", tip)
            self._row([label], warp, marks, band.cycles)

    def band(self, band: Band) -> None:
        if band.idle_before:
            self.line(f"… {idle_note(band.idle_before)}", "quiet", space=12)
        self.line(f"Cycles {band.cycles.start:,} to {band.cycles[-1]:,}", "strong", space=14)
        top, behind = self._y, len(self.shapes)
        ticks = {_LEFT + index * _CELL: cycle for index, cycle in enumerate(band.cycles) if not cycle % _TICK}
        self.shapes += (_Text(x + 2, top - 5, str(cycle), "code quiet") for x, cycle in ticks.items())
        self._warps(band)
        self._instructions(band)
        self.shapes.insert(behind, _Grid(_MARGIN, _LEFT + _PLOT, top, self._y, list(ticks)))

    def summary(self) -> "Drawing":
        self.heading()
        self.causes()
        return self

    def pipeline(self, window: range | None) -> "Drawing":
        timeline = timeline_of(self._report, window, usual=MOST_CYCLES, width=_BAND_CYCLES)
        self.line(f"{timeline.caption} Point at a box to read it.", "quiet", space=12 if self.shapes else 0)
        for band in timeline.bands:
            self.band(band)
        return self

    @property
    def height(self) -> int:
        return self._y + _MARGIN


def rendered(template: str, **values: object) -> str:
    import jinja2  # Most predictions draw nothing.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(template).render(values)


def pipeline_svg(report: KernelReport, window: range | None) -> str:
    return rendered("drawing.svg", drawing=Drawing(report).summary().pipeline(window))
