"""Finding the host functions that are a part of a step's work.

After each computation, JAX runs one on a stream of its own to learn of the end. That can be left out.
"""

import numpy as np

from pushtrace.replay.freeze.calls import CallNames, calls_to
from pushtrace.trace.batch import Batch
from pushtrace.trace.signature import LAUNCHES, LEGACY_STREAM, Kind

_FUNCTIONS = ("cuLaunchHostFunc", "cuStreamAddCallback")
_WORK = (*LAUNCHES, Kind.COPY, Kind.MEMSET)


class HostFunctions:
    def __init__(self) -> None:
        self._streams_with_kernels: set[int] = set()
        self._streams: dict[int, str] = {}
        """The streams whose later work would wait for a host function, with the call that queued it."""
        self._events: dict[int | str, str] = {}
        """The events that were recorded on those streams, with the same call."""

    def first_in_work(self, batch: Batch, names: CallNames) -> str | None:
        """Follow a batch. Return the call of a host function after a stream's kernels, or before any work."""
        calls = batch.calls
        if not self._streams and not calls_to(batch, _FUNCTIONS):
            self._streams_with_kernels.update(
                np.unique(calls.stream_key[np.isin(calls.kind, LAUNCHES)]).tolist()
            )
            return None
        for row, call in enumerate(calls.tuples()):
            function, stream = batch.catalog.signatures[call.signature].name, call.stream_key
            if function.startswith(_FUNCTIONS):
                self._streams[stream] = names.of(batch, row)
                if stream in self._streams_with_kernels or call.stream == LEGACY_STREAM:
                    return self._streams[stream]
            elif call.kind in _WORK and stream in self._streams:
                return self._streams[stream]
            elif call.kind in LAUNCHES:
                self._streams_with_kernels.add(stream)
            elif function.startswith("cuEventRecord"):
                self._events.pop(event := batch.arguments_of(calls, row)["event"], None)
                self._events |= {event: self._streams[stream]} if stream in self._streams else {}
            elif function.startswith("cuStreamWaitEvent") and (
                origin := self._events.get(batch.arguments_of(calls, row)["event"])
            ):
                self._streams[stream] = origin
        return None
