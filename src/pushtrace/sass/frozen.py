"""The kernels of a capsule."""

import functools
from collections.abc import Callable
from pathlib import Path

from pushtrace.capsule.folder import open_capsule
from pushtrace.hw.constant_bank import ARGUMENTS_OFFSET, HopperField
from pushtrace.hw.qmd import Qmd
from pushtrace.sass.cubin.bare import bare_kernels, code_in
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES
from pushtrace.sass.cubin.files import abridged
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.cubin.reader import CODE_PREFIX, KernelInfo, Parameter, Section
from pushtrace.sass.cubin.sections import Warn

ARCH = "sm_90a"
"""Capsules are frozen on Hopper, and this architecture has all of its instructions."""
_HEAD_BYTES = ARGUMENTS_OFFSET["hopper"]
_LOCAL_WINDOW_BYTES = 1 << 24


def info_from_launch(name: str, code: bytes, qmd: Qmd, bank: bytes | bytearray) -> KernelInfo:
    """Return what a launch shows of the kernel's needs, so that its listing can be assembled again."""
    dynamic, reserved, stack_top = (
        each.struct.unpack_from(bank, each.offset)[0]
        for each in (
            HopperField.DYNAMIC_SHARED_BYTES,
            HopperField.RESERVED_SHARED_BYTES,
            HopperField.STACK_TOP,
        )
    )
    arguments, static = len(bank) - _HEAD_BYTES, qmd.shared_bytes - dynamic
    return KernelInfo(
        name=name,
        code=Section(CODE_PREFIX + name, len(code), INSTRUCTION_BYTES, code),
        registers=qmd.registers,
        barriers=qmd.number("BARRIER_COUNT"),
        stack_bytes=max(qmd.number("SHADER_LOCAL_MEMORY_HIGH_SIZE") - (_LOCAL_WINDOW_BYTES - stack_top), 0),
        # As in a cubin, the size includes the reserved part, unless the kernel uses no shared memory.
        shared_bytes=static if static > reserved or dynamic else 0,
        shared_alignment=1,
        parameters=(Parameter(0, arguments),) * bool(arguments),
        parameters_offset=_HEAD_BYTES,
    )


def capsule_kernels(
    path: Path, is_wanted: Callable[[str], bool], left_out: Warn
) -> tuple[list[Kernel], list[str]]:
    """Return the wanted kernels, and the names of all."""
    capsule = open_capsule(path)
    names: dict[int, str] = {}
    infos: list[KernelInfo] = []
    for step in capsule.manifest.steps:
        payload = capsule.read(step.payload)
        for launch in step.launches:
            kernel = capsule.manifest.kernels[launch.kernel]
            if kernel.code in names:
                continue
            name = names[kernel.code] = kernel.name or f"kernel_at_{kernel.code:x}"
            if not is_wanted(name):
                continue
            if code := code_in(capsule.memory_at, kernel.code):
                qmd, bank = launch.parts_in(payload)
                infos.append(info_from_launch(name, code, Qmd("V04_00", qmd), bank))
            else:
                left_out(f"{abridged(name)} is left out: the end of its code cannot be seen")
    kernels = bare_kernels([(each.name, each.code.data) for each in infos], ARCH, str(path))
    for each, info in zip(kernels, infos, strict=True):
        each.info = functools.partial(lambda known: known, info)
    return kernels, list(names.values())
