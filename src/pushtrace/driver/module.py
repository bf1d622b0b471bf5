"""A cubin in the GPU's memory, and its kernels."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pushtrace.driver import image
from pushtrace.driver.buffer import Buffer
from pushtrace.driver.commands import LARGEST_INLINE_WRITE
from pushtrace.driver.grids import Program
from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin import read_cubin

if TYPE_CHECKING:
    from pushtrace.driver.device import Device

_NAMES_SHOWN = 8


def _unknown(kind: str, name: str, known: Iterable[str]) -> PushtraceError:
    names = sorted(known, key=lambda each: (name not in each, each))
    listed = ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
    return PushtraceError(
        f"the module has no {kind} {name}: " + (f"it has {listed}" if names else "it has none")
    )


class Kernel:
    """Something to give to `Batch.launch`."""

    def __init__(self, program: Program, module_image: Buffer) -> None:
        self._program, self._image = program, module_image

    def __repr__(self) -> str:
        return f"<Kernel {self._program.info.name}>"


class Module:
    """It stays loaded until the device is closed. Names are as the compiler mangled them."""

    def __init__(self, device: "Device", data: bytes) -> None:
        self._device, self._cubin = device, read_cubin(data)
        image.require_loadable(self._cubin)
        self._layout = layout = image.lay_out(self._cubin)
        self._image = device.allocate(layout.size)[:]
        content = image.relocated(self._cubin, layout, self._image.address)
        if any(section.size and not section.data for section in self._cubin.sections.values()):
            device.upload.wait(device.upload.batch().fill(self._image[len(content) :], 0).submit())
        invalidate = device._commands.invalidate("INSTRUCTION", "CONSTANT")
        for start in range(0, len(content), LARGEST_INLINE_WRITE):
            part = content[start : start + LARGEST_INLINE_WRITE]
            write = device._commands.inline_write(self._image.address + start, part)
            # An invalidation is also how a reader of the commands can tell code from data.
            device.compute._send(write + invalidate, self._image._allocation)
        # Only now has a fence flushed the last write.
        device.compute._send(invalidate)

    def kernel(self, name: str) -> Kernel:
        """If it has a larger stack than any before, this waits for the compute channel to make room."""
        if (info := self._cubin.kernels.get(name)) is None:
            raise _unknown("kernel", name, self._cubin.kernels)
        if feature := image.missing_feature(info):
            raise PushtraceError(f"{name} {feature}, which the driver does not support: run it with CUDA")
        self._image._require_live()
        program = image.program_of(info, self._cubin, self._layout, self._image.address)
        self._device._context.provide_local_memory(self._device.compute, program.local_bytes)
        return Kernel(program, self._image)

    def variable(self, name: str) -> Buffer:
        """The memory of a `__device__` or `__constant__` variable."""
        if (symbol := self._cubin.variables.get(name)) is None:
            raise _unknown("variable", name, self._cubin.variables)
        start = self._layout.offsets[symbol.section or ""] + symbol.offset
        return self._image[start : start + symbol.size]
