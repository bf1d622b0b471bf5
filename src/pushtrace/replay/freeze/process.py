"""The process that is being frozen: its recording as it grows, and its memory when it stops."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pushtrace.capsule.blobs import BlobWriter
from pushtrace.capsule.manifest import Area, Gpu
from pushtrace.capsule.ranges import Ranges
from pushtrace.capture import control
from pushtrace.capture.live import LiveFile
from pushtrace.errors import PushtraceError
from pushtrace.hw.constant_bank import HopperField
from pushtrace.replay.freeze.calls import CallNames
from pushtrace.replay.freeze.memory_map import Layout, MemoryMap
from pushtrace.replay.freeze.program import StoppedProgram
from pushtrace.replay.freeze.sent import sent_in
from pushtrace.replay.freeze.snapshots import Snapshot
from pushtrace.trace.batch import Batch
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import Op, Want

_WANT = Want.DATA | Want.METHODS | Want.OPERATIONS | Want.WRITES | Want.REPLAY


class Load(NamedTuple):
    """A write of libcuda's own, such as that of a module's code or of its variables' first values."""

    target: Area
    content: bytes | None


class Moment(NamedTuple):
    """The process at the beginning or the end of a step."""

    memory: Snapshot
    layout: Layout
    """With all that was mapped at any time since the step began."""
    loads: list[Load]
    """Those since the previous moment."""
    allocations: list[range]
    live: Ranges
    """The program's video memory that is mapped at this very moment."""


class FrozenProcess:
    def __init__(self, recording: Path, writer: BlobWriter) -> None:
        self._file = LiveFile(recording, _WANT)
        self._facts = ProcessReader(recording).facts
        self.names = CallNames(self._file.header.start_realtime_ns)
        self.kernels_named: set[str] = set()
        """The kernels that any call has referred to."""
        self._map = MemoryMap(self.names)
        self._snapshot, self._loads = Snapshot(writer), list[Load]()
        self._has_moments = False
        self._own = range(0)
        self._sms = 0

    @property
    def mappings_so_far(self) -> int:
        return self._map.rows

    def read_until(self, end: int, take: Callable[[Batch], None] | None = None) -> None:
        """Read the recording up to this position, and give each batch to `take`."""
        for batch in self._file.batches_until(end):
            self._map.follow(batch)
            self.kernels_named.update(
                batch.catalog.texts[text] for text in np.unique(batch.calls.kernel).tolist()
            )
            ops = batch.operations
            for bank in ops.content_at[(ops.op == Op.LAUNCH) & (ops.content_at >= 0)][-1:].tolist():
                (self._sms,) = HopperField.SM_COUNT.struct.unpack_from(
                    batch.data, bank + HopperField.SM_COUNT.offset
                )
            if self._has_moments and np.isin(ops.op, (Op.UPLOAD, Op.WRITE, Op.FILL)).any():
                self._loads += (
                    Load(each.target, each.content) for each in sent_in(batch, self.names) if each.is_load
                )
            if take:
                take(batch)
        if lost := self._file.header.lost:
            raise PushtraceError(
                f"the recorder lost {lost:,} records: see what `pushtrace record` says of this program"
            )

    def hold(self, stop: StoppedProgram, take: Callable[[Batch], None] | None = None) -> None:
        """Make the program's memory stand still, and read all that it has sent."""
        stop.hold()
        self._own = stop.own_addresses or self._own
        self.read_until(stop.file_end, take)
        if len(gpus := {each.gpu for each in self._file.catalog.channels.values()}) > 1:
            raise PushtraceError(
                f"the program uses {len(gpus)} GPUs: freeze it with one in CUDA_VISIBLE_DEVICES"
            )

    def layout(self, first_mapping: int | None = None) -> Layout:
        return self._map.layout(self._own, first_mapping)

    def read(self, stop: StoppedProgram, addresses: range) -> bytes:
        """The program must be held. Reading what is not mapped would end it, so that is refused."""
        if not self.layout().readable.covers(addresses):
            raise PushtraceError(
                f"the memory at {addresses.start:#x} is not mapped for the GPU: keep it allocated"
            )
        return stop.read(addresses)

    def moment(self, stop: StoppedProgram, first_mapping: int | None = None) -> Moment:
        """The program must be held."""
        # Without a context, nothing can be read. The recording may not show that all was unmapped.
        now = self.layout()
        readable = now.readable if stop.is_held else Ranges()
        self._snapshot, self._has_moments = self._snapshot.next(stop, readable), True
        loads, self._loads = self._loads, []
        allocations = [each for each in self._map.allocations(first_mapping) if each != self._own]
        return Moment(self._snapshot, self.layout(first_mapping), loads, allocations, now.data - now.pinned)

    def gpu(self) -> Gpu:
        catalog = self._file.catalog
        names = [
            catalog.gpus[each.gpu].name for each in catalog.channels.values() if each.gpu in catalog.gpus
        ]
        return Gpu(
            name=names[0] if names else "",
            architecture="hopper",
            sms=self._sms,
            driver=self._facts.get("driver", ""),
            shared_window=self._map.address("SET_SHADER_SHARED_MEMORY_WINDOW"),
            local_window=self._map.address("SET_SHADER_LOCAL_MEMORY_WINDOW"),
            texture_pools=self._map.texture_pools,
        )

    def stop_recording(self) -> None:
        control.set_recording(Path(self._facts["control"]), False)
