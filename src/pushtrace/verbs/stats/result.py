"""What `pushtrace.stats` returns."""

from pushtrace.text.units import counted, size
from pushtrace.verbs.result import Result
from pushtrace.verbs.table import Table


class Stats(Result):
    """How much was sent, and by which calls."""

    @property
    def entries(self) -> int:
        return int(self._document["entries"])

    @property
    def bytes(self) -> int:
        return int(self._document["bytes"])

    @property
    def doorbells(self) -> int | None:
        """None in relay mode, which observes none."""
        return int(self._document["doorbells"]) if self._document["doorbells_observed"] else None

    @property
    def gpu_ns(self) -> int | None:
        """The sum of the durations of the kernels, copies and fills that have times. None if none has."""
        total: int | None = self._document["gpu_ns"]
        return total

    @property
    def untimed(self) -> int | None:
        """How many kernels, copies and fills `gpu_ns` leaves out. None if the recording has no times."""
        count: int | None = self._document["untimed"]
        return count

    @property
    def lost(self) -> int:
        return int(self._document["lost"])

    @property
    def calls(self) -> Table:
        """A row for each API, kernel, range or line, in the order of the command."""
        return self._table("calls")

    @property
    def queries(self) -> Table:
        """A row for each function whose calls were only counted, most calls first."""
        return self._table("queries")

    def _repr_html_(self) -> str:
        facts = [counted(self.entries, "entry", "entries"), f"{size(self.bytes)} of commands"]
        facts += ["<b>incomplete</b>"] * (not self.complete)
        facts += [f"<b>{self.lost:,} lost</b>"] * bool(self.lost)
        return f"<p>{', '.join(facts)}</p>{self.calls._repr_html_()}"
