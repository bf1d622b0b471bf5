"""A cubin in the GPU's memory, and its kernels."""

from collections.abc import Iterable

from pushtrace.driver import image
from pushtrace.driver.address_space import MemoryKind, Span
from pushtrace.driver.buffer import Buffer
from pushtrace.driver.commands import LARGEST_INLINE_WRITE
from pushtrace.driver.device_state import DeviceState
from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin import read_cubin
from pushtrace.text.phrases import first_few

_NAMES_SHOWN = 8


def _unknown(kind: str, name: str, known: Iterable[str]) -> PushtraceError:
    names = sorted(known, key=lambda each: (name not in each, each))
    listed = first_few(names, _NAMES_SHOWN)
    return PushtraceError(
        f"the module has no {kind} {name}: " + (f"it has {listed}" if names else "it has none")
    )


class Kernel:
    """A kernel of a loaded module, which `Batch.launch` takes."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<Kernel {self._name}>"


class Module:
    """A cubin, which stays loaded until the device is closed. Names are as the compiler mangled them."""

    def __init__(self, device: DeviceState, data: bytes) -> None:
        self._device, self._cubin = device, read_cubin(data)
        image.require_loadable(self._cubin)
        self._layout = layout = image.lay_out(self._cubin)
        self._image = Span(device.space.allocate(layout.size, MemoryKind.VIDEO), 0, layout.size)
        content = image.relocated(self._cubin, layout, self._image.address)
        if any(section.size and not section.data for section in self._cubin.sections.values()):
            zeroed = self._image.part(len(content), layout.size - len(content))
            device.run(device.upload, device.encode.fill(zeroed.address, zeroed.size, b"\0"), zeroed)
        invalidate = device.encode.invalidate("INSTRUCTION", "CONSTANT")
        for start in range(0, len(content), LARGEST_INLINE_WRITE):
            part = content[start : start + LARGEST_INLINE_WRITE]
            write = device.encode.inline_write(self._image.address + start, part)
            # An invalidation is also how a reader of the commands can tell code from data.
            device.compute.send(write + invalidate, [self._image.allocation], device.timeout)
        # Only now has a fence flushed the last write.
        device.compute.send(invalidate, [], device.timeout)

    def kernel(self, name: str) -> Kernel:
        """Return a kernel. If its stack is the largest so far, this waits for the compute channel."""
        if (info := self._cubin.kernels.get(name)) is None:
            raise _unknown("kernel", name, self._cubin.kernels)
        if feature := image.missing_feature(info):
            raise PushtraceError(f"{name} {feature}, which the driver does not support: run it with CUDA")
        device = self._device
        device.require_open()
        program = image.program_of(info, self._cubin, self._layout, self._image.address)
        device.context.provide_local_memory(device.compute, program.local_bytes, device.timeout)
        kernel = Kernel(name)
        device.kernels[kernel] = program, self._image
        return kernel

    def variable(self, name: str) -> Buffer:
        """Return the memory of a `__device__` or `__constant__` variable."""
        if (symbol := self._cubin.variables.get(name)) is None:
            raise _unknown("variable", name, self._cubin.variables)
        start = self._layout.offsets[symbol.section or ""] + symbol.offset
        return Buffer(self._device, self._image)[start : start + symbol.size]
