"""The plot of `study arithmetic`: each special function's error."""

import numpy as np
from matplotlib.figure import Figure

from pushtrace.studies import plotting
from pushtrace.studies.arithmetic.kernels import FUNCTIONS
from pushtrace.studies.arithmetic.rows import Function
from pushtrace.studies.results import Results


def plot(results: Results) -> Figure:
    figure = plotting.new_figure("The special functions' largest errors", results, (13, 5.5))
    rows = {row.function: row for row in results.of(Function)}
    for name, axes in zip(FUNCTIONS, figure.subplots(2, len(FUNCTIONS) // 2).flat, strict=True):
        if row := rows.get(name):
            edges = np.linspace(*row.interval, len(row.errors) + 1)
            axes.stairs(row.errors, edges, fill=True, color=plotting.COLOURS[0])
        if plotting.finish_axes(axes, name):
            axes.set(xlabel="x", ylabel="absolute error")
    return figure
