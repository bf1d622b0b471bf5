"""A batch: the core's tables for one stretch of a process or of bare commands."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from pushtrace.hw import qmd
from pushtrace.hw.methods import Method, MethodPlace, methods_in
from pushtrace.hw.packets import WORD
from pushtrace.trace import schema
from pushtrace.trace.catalog import Catalog
from pushtrace.trace.columns import Columns, Mask, lookup
from pushtrace.trace.core import Pass

_Table = TypeVar("_Table", bound=Columns)
_SIGN = 1 << 63


class Chosen(NamedTuple):
    """A mask for each of a batch's four timeline tables. A call's entries are chosen only with the call."""

    calls: Mask
    entries: Mask
    events: Mask
    ioctls: Mask


@dataclass(frozen=True, eq=False)
class Batch:
    """schema.py describes the tables. Those that the pass was not asked for are empty."""

    catalog: Catalog
    calls: schema.Calls
    candidates: schema.Calls
    entries: schema.Entries
    methods: schema.Methods
    qmds: schema.Qmds
    operations: schema.Operations
    writes: schema.Writes
    signals: schema.Signals
    edges: schema.Edges
    late_waits: schema.LateWaits
    dependencies: schema.Dependencies
    events: schema.Events
    ioctls: schema.Ioctls
    mapped: schema.Mapped
    findings: schema.Findings
    summary: schema.Summary
    arguments: NDArray[np.uint64]
    """A signed argument is extended to 64 bits."""
    data: bytes

    @classmethod
    def take(cls, source: Pass, catalog: Catalog) -> Self:
        """Move the pass's rows into a batch, and bring its catalog up to date."""
        source.summarise()
        catalog.update(source)
        tables: dict[str, Any] = {
            name: kind(np.frombuffer(source.table(name), kind.dtype))
            for name, kind in cls.__annotations__.items()
            if isinstance(kind, type) and issubclass(kind, Columns)
        }
        arguments = np.frombuffer(source.table("arguments"), np.uint64)
        batch = cls(catalog, arguments=arguments, data=source.table("data"), **tables)
        source.clear_batch()
        catalog.damage = catalog.texts[batch.summary.damage[0]] or catalog.damage
        return batch

    def argument(self, calls: schema.Calls, name: str) -> tuple[NDArray[np.uint64], Mask]:
        """One numeric argument of each of these calls or candidates (or 0), and whether the call has it."""
        indexes = [s.numbers.index(name) if name in s.numbers else -1 for s in self.catalog.signatures]
        index = np.array(indexes, np.intp)[calls.signature]
        values, has_it = np.zeros(len(calls), np.uint64), index >= 0
        values[has_it] = self.arguments[(calls.first_argument + index)[has_it]]
        return values, has_it

    def arguments_of(self, calls: schema.Calls, row: int) -> dict[str, int | str]:
        """All arguments of one call or candidate."""
        signature, first = self.catalog.signatures[calls.signature[row]], calls.first_argument[row]
        values = self.arguments[first : first + len(signature.numbers)].tolist()
        found: dict[str, int | str] = {
            name: (value ^ _SIGN) - _SIGN if signature.types[name] == "i32" else value
            for name, value in zip(signature.numbers, values, strict=True)
        }
        if signature.text:
            found[signature.text] = self.catalog.texts[calls.text_argument[row]]
        return found

    def commands_of(self, entry: int) -> bytes:
        """It needs `Want.DATA`."""
        start = self.entries.data_at[entry]
        return self.data[start : start + self.entries.bytes[entry]]

    def qmd_at(self, data_at: int, version: int) -> qmd.Qmd:
        name = qmd.VERSIONS[version]
        return qmd.Qmd(name, self.data[data_at : data_at + qmd.VERSION_FACTS[name].size])

    def methods_of(self, entry: int) -> list[Method]:
        """It needs `Want.DATA` and `Want.METHODS`."""
        return methods_in(self.commands_of(entry), self.method_places(entry), self.qmds_of(entry))

    def method_places(self, entry: int) -> tuple[MethodPlace, ...]:
        first = self.entries.first_method[entry]
        return self._method_places[first : first + self.entries.method_count[entry]]

    def qmds_of(self, entry: int) -> dict[int, qmd.Qmd]:
        """By the index of their method in the entry."""
        low, high = np.searchsorted(self.qmds.entry, np.array([entry, entry + 1], np.int32))
        return {row.method: self.qmd_at(row.data_at, row.version) for row in self.qmds[low:high].tuples()}

    @functools.cached_property
    def _method_places(self) -> tuple[MethodPlace, ...]:
        return tuple(
            MethodPlace(
                subchannel,
                offset,
                self.catalog.texts[name] or None,
                None if number < 0 else number,
                b"" if immediate < 0 else immediate.to_bytes(WORD, "little"),
                slice(start, start + size),
            )
            for _, start, size, subchannel, offset, number, name, immediate, *_ in self.methods.rows.tolist()
        )

    def narrowed(self, chosen: Chosen) -> Self:
        """Only the chosen rows, with the entries' operations, QMDs, writes, signals, edges and dependencies.

        Findings and late waits all stay.
        """
        if all(mask.all() for mask in chosen):
            return self
        calls, entries = self.calls[chosen.calls], self.entries[chosen.entries]
        new_call, new_entry = (np.append(0, np.cumsum(mask)) for mask in (chosen.calls, chosen.entries))
        first = calls.rows["first_entry"]
        calls.rows["entry_count"] = new_entry[first + calls.rows["entry_count"]] - new_entry[first]
        calls.rows["first_entry"] = new_entry[first]
        bytes_before = np.append(0, np.cumsum(entries.bytes))
        first = calls.first_entry
        calls.rows["bytes"] = bytes_before[first + calls.entry_count] - bytes_before[first]
        entries.rows["call"] = lookup(new_call, entries.rows["call"], -1)
        entries.rows["first_candidate"] = np.cumsum(entries.candidate_count) - entries.candidate_count
        entries.rows["first_operation"] = np.cumsum(entries.operation_count) - entries.operation_count

        def of_chosen_entries(table: _Table) -> _Table:
            kept = table[chosen.entries[table.rows["entry"]]]
            kept.rows["entry"] = new_entry[kept.rows["entry"]]
            return kept

        return dataclasses.replace(
            self,
            calls=calls,
            candidates=self.candidates[np.repeat(chosen.entries, self.entries.candidate_count)],
            entries=entries,
            qmds=of_chosen_entries(self.qmds),
            operations=of_chosen_entries(self.operations),
            writes=of_chosen_entries(self.writes),
            signals=of_chosen_entries(self.signals),
            edges=of_chosen_entries(self.edges),
            dependencies=of_chosen_entries(self.dependencies),
            events=self.events[chosen.events],
            ioctls=self.ioctls[chosen.ioctls],
        )
