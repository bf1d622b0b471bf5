"""Finding calls, and naming one for the user by its function and the line that made it."""

import numpy as np

from pushtrace.trace.batch import Batch
from pushtrace.trace.call_sites import Sites, is_installed_python, site_name
from pushtrace.trace.masks import is_named


def calls_to(batch: Batch, prefixes: str | tuple[str, ...]) -> list[int]:
    """The rows of the calls whose functions' names begin so."""
    rows: list[int] = np.flatnonzero(is_named(batch, batch.calls, prefixes)).tolist()
    return rows


class CallNames:
    def __init__(self, started_ns: int) -> None:
        self._sites = Sites(started_ns)

    def of(self, batch: Batch, row: int) -> str:
        """`row` is one of `batch.calls`, or -1 for work that no one call is known to have sent."""
        if row < 0:
            return "an unknown call"
        function = batch.catalog.signatures[int(batch.calls.signature[row])].name
        # A framework's own libraries have no line of the user's, and their symbols take long to read.
        frames = batch.catalog.frames(int(batch.calls.stack[row]))
        site = self._sites.of(tuple(each for each in frames if not is_installed_python(each.file)))
        if not site:
            return function
        return f"{function} at {site.file}:{site.line}" if site.line else f"{function} at {site_name(site)}"
