"""The state that the compute engine needs before it can run a kernel."""

import contextlib
from typing import TYPE_CHECKING

from pushtrace.driver import grids
from pushtrace.driver.commands import Commands, halves
from pushtrace.driver.gpu import Gpu
from pushtrace.driver.memory import Allocation, Memory, Place
from pushtrace.driver.pages import Pages

if TYPE_CHECKING:
    from pushtrace.driver.channel import Channel

_CLUSTER_WINDOW_BYTES = 1 << 32
_SPAN_OVERFLOW_BYTES = 0x420000
_REFERENCE_COUNTERS = 64
_WARPS_IN_SM = 64
_QMD_V04_00, _QMD_V00_01 = 0x40, 0x01


def setup_commands(encode: Commands, shared_window: int, span_overflow: int, sms: int, tpcs: int) -> bytes:
    """What libcuda sends first on a compute channel, less its macros and texture pools."""
    compute = encode.compute
    return b"".join(
        (
            compute.bind(),
            compute.send("NO_OPERATION", 0),
            compute.send("SET_SHADER_SHARED_MEMORY_WINDOW_A", *halves(shared_window)),
            compute.set("SET_SPA_VERSION", MAJOR=grids.SM_VERSION // 10),
            compute.set("SET_TEXTURE_HEADER_VERSION", MAJOR=1),
            compute.set("SET_QMD_VERSION", CURRENT=_QMD_V04_00, OLDEST_SUPPORTED=_QMD_V00_01),
            *(
                compute.set("SET_CWD_REF_COUNTER", SELECT=counter, VALUE=sms * _WARPS_IN_SM)
                for counter in reversed(range(_REFERENCE_COUNTERS))
            ),
            compute.send("SET_RESERVED_SW_METHOD07", 1),
            compute.send("SET_VALID_SPAN_OVERFLOW_AREA_A", *halves(span_overflow), _SPAN_OVERFLOW_BYTES),
            compute.set("SET_SHADER_LOCAL_MEMORY_NON_THROTTLED_C", MAX_SM_COUNT=tpcs),
            encode.copy.bind(),
        )
    )


def local_memory_commands(encode: Commands, address: int, tpc_bytes: int, window: int) -> bytes:
    return (
        encode.compute.send("SET_SHADER_LOCAL_MEMORY_A", *halves(address))
        + encode.compute.send("SET_SHADER_LOCAL_MEMORY_NON_THROTTLED_A", *halves(tpc_bytes))
        + encode.compute.send("SET_SHADER_LOCAL_MEMORY_WINDOW_A", *halves(window))
    )


class Context:
    def __init__(self, gpu: Gpu, memory: Memory, encode: Commands, cleanup: contextlib.ExitStack) -> None:
        self._gpu, self._memory, self._encode = gpu, memory, encode
        # A generic pointer into either window means shared or local memory, so no buffer may lie there.
        self._windows = [Pages(size, size) for size in (_CLUSTER_WINDOW_BYTES, grids.WINDOW_BYTES)]
        for window in self._windows:
            cleanup.callback(window.release)
        self.shared_window, self.local_window = (window.address for window in self._windows)
        self._local_memory: Allocation | None = None
        self._local_bytes = 0

    def set_up(self, channel: "Channel") -> None:
        overflow = self._memory.allocate(_SPAN_OVERFLOW_BYTES, Place.VIDEO)
        gpu = self._gpu
        channel._send(setup_commands(self._encode, self.shared_window, overflow.address, gpu.sms, gpu.tpcs))

    def provide_local_memory(self, channel: "Channel", thread_bytes: int) -> None:
        """Every thread that the GPU can hold gets that much, whether or not it runs."""
        if thread_bytes <= self._local_bytes:
            return
        tpc_bytes = thread_bytes * grids.THREADS_IN_SM * self._gpu.sms // self._gpu.tpcs
        larger = self._memory.allocate(tpc_bytes * self._gpu.tpcs, Place.VIDEO)
        channel._send(local_memory_commands(self._encode, larger.address, tpc_bytes, self.local_window))
        smaller, self._local_memory, self._local_bytes = self._local_memory, larger, thread_bytes
        if smaller:
            channel.wait()
            smaller.free()
