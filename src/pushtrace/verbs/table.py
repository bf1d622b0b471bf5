"""Rows that stream, display in a terminal or a notebook, and convert to Arrow."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

from pushtrace.text.names import demangle
from pushtrace.text.phrases import shortened
from pushtrace.text.tables import table_lines
from pushtrace.text.terminal import printable
from pushtrace.text.units import counted
from pushtrace.verbs.extras import needing

if TYPE_CHECKING:
    import pyarrow

Row = dict[str, Any]

MOST_ROWS_SHOWN = 20
_LONGEST_CELL = 80
_ADDRESSES = frozenset(("address", "code", "dst", "src", "qmd_address", "after"))
_SIGNED_LIMIT = 1 << 63
# A notebook would typeset what lies between dollar signs, but not inside <code>.
_HTML = """\
{% macro line(tag, texts) %}<tr>{% for text in texts -%}
<{{ tag }} style="text-align:{{ sides[loop.index0] }}"><code>{{ text }}</code></{{ tag }}>
{%- endfor %}</tr>{% endmacro -%}
<table><thead>{{ line("th", columns) }}</thead><tbody>
{%- for row in cells %}{{ line("td", row) }}{% endfor -%}
</tbody></table>{% if footer %}<p>{{ footer }}</p>{% endif %}"""


def _columns(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(itertools.chain.from_iterable(rows)))


def _cell(column: str, value: object) -> str:
    if value is None:
        return ""
    if type(value) is int:
        return f"{value:#x}" if column in _ADDRESSES else str(value)
    if isinstance(value, str):
        text = demangle(value) if column == "kernel" else value
    else:
        text = json.dumps(value, ensure_ascii=False)
    return shortened(printable(text), _LONGEST_CELL)


def _details(row: Row, shared: Iterable[str]) -> str:
    """The keys that not every row has would make a wide table of empty cells."""
    names = sorted(row.keys() - shared, key=lambda name: (name != "kernel", list(row).index(name)))
    pairs = (f"{name}={_cell(name, row[name])}" for name in names if row[name] is not None)
    return shortened(" ".join(pairs), 2 * _LONGEST_CELL)


def _arrow_column(values: list[Any]) -> "pyarrow.Array[Any]":
    import pyarrow

    present = [value for value in values if value is not None]
    is_list = {type(value) for value in present} == {list}
    items = list(itertools.chain.from_iterable(present)) if is_list else present
    kinds = {type(item) for item in items}
    if kinds == {int} and max(items) >= _SIGNED_LIMIT and min(items) >= 0:
        return pyarrow.array(values, pyarrow.list_(pyarrow.uint64()) if is_list else pyarrow.uint64())
    if len(kinds) <= 1 and kinds <= {int, float, bool, str}:
        return pyarrow.array(values)
    # Arrow would make one struct of all the keys that any row has.
    return pyarrow.array([None if value is None else json.dumps(value) for value in values])


class Table(Sequence[Row]):
    """Rows, each a dict with the keys of the verb's `--json`.

    Iterating reads them as it goes. `len`, indexing and `to_arrow` read them all, once, and keep them.
    """

    def __init__(self, _rows: list[Row] | Callable[[], Iterable[Row]]) -> None:
        """It takes the rows, or a function that reads them anew for each pass."""
        self._read = _rows.__iter__ if isinstance(_rows, list) else _rows
        self._rows = _rows if isinstance(_rows, list) else None

    def _all(self) -> list[Row]:
        if self._rows is None:
            self._rows = list(self._read())
        return self._rows

    def __iter__(self) -> Iterator[Row]:
        # `list` asks for the length after the iterator, so a generator spares it a second pass.
        yield from self._read() if self._rows is None else self._rows

    def __len__(self) -> int:
        return len(self._all())

    def __eq__(self, other: object) -> bool:
        """By rows, so that `findings == []` means what it says."""
        return self._all() == list(other) if isinstance(other, Table | list) else NotImplemented

    def __bool__(self) -> bool:
        return any(True for _ in self)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> "Table": ...
    def __getitem__(self, index: int | slice) -> "Row | Table":
        return Table(self._all()[index]) if isinstance(index, slice) else self._all()[index]

    def to_arrow(self) -> "pyarrow.Table":
        """A column for each key, null where a row lacks it. Nested objects become JSON text."""
        with needing("arrow"):
            import pyarrow
        rows = self._all()
        return pyarrow.table(
            {name: _arrow_column([row.get(name) for row in rows]) for name in _columns(rows)}
        )

    def _shown(self) -> tuple[dict[str, bool], list[list[str]], str]:
        """Each column and whether it holds numbers; the first rows' cells; and what was left out."""
        rows = list(itertools.islice(self, MOST_ROWS_SHOWN + 1))
        footer = "" if rows else "(no rows)"
        if len(rows) > MOST_ROWS_SHOWN:
            del rows[MOST_ROWS_SHOWN:]
            rest = "more rows" if self._rows is None else counted(len(self._rows) - len(rows), "more row")
            footer = f"... and {rest}"
        shared = [name for name in _columns(rows) if all(name in row for row in rows)]
        columns = {
            name: any(type(row[name]) is int for row in rows)
            for name in shared
            if any(row[name] is not None for row in rows)
        }
        cells = [[_cell(name, row[name]) for name in columns] for row in rows]
        if any(details := [_details(row, shared) for row in rows]):
            columns["..."] = False
            cells = [[*line, rest] for line, rest in zip(cells, details, strict=True)]
        return columns, cells, footer

    def __repr__(self) -> str:
        columns, cells, footer = self._shown()
        alignments = "".join(">" if is_number else "<" for is_number in columns.values())
        return "\n".join(filter(None, [*table_lines([list(columns), *cells], alignments), footer]))

    def _repr_html_(self) -> str:
        import jinja2

        columns, cells, footer = self._shown()
        sides = ["right" if is_number else "left" for is_number in columns.values()]
        template: jinja2.Template = jinja2.Template(_HTML, autoescape=True)
        return template.render(columns=columns, sides=sides, cells=cells, footer=footer)
