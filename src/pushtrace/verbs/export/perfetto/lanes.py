"""Tracks for slices that may overlap without nesting."""

import math

from pushtrace.verbs.export.perfetto.packets import PacketWriter

_MOST_LANES = 256
"""Only this many tracks are remembered for later slices to reuse."""


class Lanes:
    """Tracks of one name, which Perfetto draws as one. No two slices of a track overlap."""

    def __init__(self, packets: PacketWriter, parent: int, name: str) -> None:
        self._packets, self._parent, self._name = packets, parent, name
        self._free_from: dict[int, float] = {}

    def take(self, begin_ns: int, end_ns: int | None) -> int:
        for lane, free_ns in self._free_from.items():  # noqa: B007
            if free_ns <= begin_ns:
                break
        else:
            lane = self._packets.track(parent_uuid=self._parent, name=self._name)
            if len(self._free_from) == _MOST_LANES:
                del self._free_from[max(self._free_from, key=self._free_from.__getitem__)]
        self._free_from[lane] = math.inf if end_ns is None else end_ns
        return lane
