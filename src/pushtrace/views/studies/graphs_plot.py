"""The plot of `study graphs`."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from pushtrace.studies import paper
from pushtrace.studies.graphs.findings import Cases
from pushtrace.studies.graphs.rows import CHAIN, LAUNCH, SHAPES, UPLOAD, Case
from pushtrace.studies.results import Results
from pushtrace.studies.timing import Spread, Times
from pushtrace.studies.watching import Traffic
from pushtrace.views.studies import canvas
from pushtrace.views.studies.canvas import COLOURS, PAPERS, literal
from pushtrace.views.studies.graphs import TITLE
from pushtrace.views.studies.tables import bandwidth

_LINES = ("-", "--", ":", "-.")
_PAPERS_MARKERS = "os"


def _series(cases: Cases) -> Iterator[tuple[list[Case], dict[str, Any]]]:
    """A colour for each shape, and a kind of line for each build."""
    for libcuda, line in zip(cases.builds, itertools.cycle(_LINES)):
        for shape, colour in zip(SHAPES, COLOURS, strict=False):
            label = f"{shape}, libcuda {libcuda}"
            yield (
                cases.series.get((libcuda, shape), []),
                {"label": label, "colour": colour, "linestyle": line},
            )


def _times(axes: Axes, cases: Cases, step: str, pick: Callable[[Times], Spread]) -> None:
    for series, style in _series(cases):
        points = {case.nodes: pick(cases.times[case, step]) for case in series if (case, step) in cases.times}
        canvas.curve(axes, points, **style)


def _counts(axes: Axes, cases: Cases, pick: Callable[[Traffic], int]) -> None:
    for series, style in _series(cases):
        counted = (case for case in series if (case, LAUNCH) in cases.traffic)
        canvas.curve(
            axes, {case.nodes: Spread.of([pick(cases.traffic[case, LAUNCH])]) for case in counted}, **style
        )


def _papers(axes: Axes, pick: Callable[[paper.ChainFigure], tuple[int, int]]) -> None:
    if axes.has_data():
        for (release, theirs), marker in zip(paper.CHAINS.items(), _PAPERS_MARKERS, strict=True):
            label = f"chain, the paper's A40, {release}"
            axes.plot(paper.CHAIN_NODES, pick(theirs), marker=marker, label=label, **PAPERS)


def _finish(axes: Axes, title: str, tick: Callable[[float], str]) -> None:
    if canvas.dress(axes, title):
        axes.set(xscale="log", xlabel="nodes")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: canvas.number_tick(value)))
        canvas.log_y(axes, tick)


def _fits(axes: Axes, cases: Cases) -> None:
    for libcuda, line, marker in zip(cases.builds, itertools.cycle(_LINES), itertools.cycle("o^sD")):
        keys = [(case, LAUNCH) for case in cases.series.get((libcuda, CHAIN), ())]
        keys = [key for key in keys if key in cases.times and key in cases.traffic]
        if sizes := [cases.traffic[key].bytes for key in keys]:
            times = [cases.times[key].host.median for key in keys]
            axes.plot(
                sizes, times, marker, color=COLOURS[0], markersize=4, label=literal(f"libcuda {libcuda}")
            )
        if fit := cases.fit(libcuda, CHAIN):
            ends, label = (min(sizes), max(sizes)), f"{bandwidth(fit.bytes_per_s)}, r² {fit.r_squared:.2f}"
            fitted = [fit.fixed_ns + size / fit.bytes_per_s * 1e9 for size in ends]
            axes.plot(ends, fitted, line, color=COLOURS[0], label=label)
    if canvas.dress(axes, "A chain's launch: time in the call against its bytes"):
        axes.set(xlabel="command bytes", ylim=(0, None))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: canvas.time_tick(value)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
        axes.legend(fontsize="small")


def plot(results: Results) -> Figure:
    figure, cases = canvas.new_figure(TITLE, results, (14, 9)), Cases(results)
    host, size, doorbells, whole, upload, fits = figure.subplots(2, 3).flat
    _times(host, cases, LAUNCH, lambda times: times.host)
    _papers(host, lambda theirs: theirs.launch_ns)
    _finish(host, "Launch: time in the call", canvas.time_tick)
    _counts(size, cases, lambda traffic: traffic.bytes)
    _papers(size, lambda theirs: theirs.bytes)
    _finish(size, "Launch: command bytes", canvas.number_tick)
    _counts(doorbells, cases, lambda traffic: traffic.doorbells)
    _finish(doorbells, "Launch: doorbells", canvas.number_tick)
    _times(whole, cases, LAUNCH, lambda times: times.whole)
    _finish(whole, "Launch: from the call until done", canvas.time_tick)
    _times(upload, cases, UPLOAD, lambda times: times.host)
    _finish(upload, "Upload: time in the call", canvas.time_tick)
    _fits(fits, cases)
    handles, labels = (host if host.has_data() else size).get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside lower center", ncols=min(len(cases.builds), 3) + 1)
    return figure
