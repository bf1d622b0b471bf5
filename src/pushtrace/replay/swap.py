"""Running other machine code in place of one of a capsule's kernels."""

import re
from pathlib import Path
from typing import NamedTuple

from pushtrace.capsule import manifest
from pushtrace.capsule.folder import Capsule
from pushtrace.driver import chains, grids
from pushtrace.driver.gpu import ARCHITECTURE
from pushtrace.errors import PushtraceError
from pushtrace.hw.constant_bank import HopperField
from pushtrace.hw.qmd import Qmd
from pushtrace.replay.plan import launch_in
from pushtrace.replay.session import Session
from pushtrace.sass.access import pointers_in
from pushtrace.sass.check.report import check_kernels
from pushtrace.sass.cubin import KernelInfo
from pushtrace.sass.cubin.disassembly import SYMBOL
from pushtrace.sass.cubin.files import names_listed
from pushtrace.sass.options import kernels_of
from pushtrace.text.names import name_matches
from pushtrace.text.units import counted
from pushtrace.trace.selection import Selection

_BANK = re.compile(r"\bc\[0x([0-9a-f]+)\]")
_PREFETCH_BANKS = (5, 6)
"""libcuda only names other banks in these, to have them prefetched."""


class Replacement(NamedTuple):
    kernels: frozenset[int]
    """Indexes into the capsule's `kernels`. One name can lie at several addresses."""
    name: str
    path: Path
    info: KernelInfo
    had_effect: bool
    """The frozen kernel points to memory that changed. Otherwise code that does nothing would match too."""


def _chosen_name(capsule: Capsule, text: str) -> str:
    every = list(dict.fromkeys(each.name for each in capsule.manifest.kernels))
    names = [text] if text in every else [each for each in every if name_matches(each, text)]
    if len(names) != 1:
        raise PushtraceError(
            f"{counted(len(names), 'kernel')} of the capsule have {text!r} in the name: "
            f"choose one of {names_listed(names or every)}"
        )
    return names[0]


def _checked_kernel(path: Path, name: str) -> tuple[KernelInfo, set[int]]:
    """The file's kernel of this name or its only one, and its banks. `sass check` must find nothing."""
    every = list(kernels_of(path, Selection(), ARCHITECTURE))
    kernels = [each for each in every if each.name == name] or every
    if len({each.code for each in kernels}) > 1:
        raise PushtraceError(
            f"{path} has several kernels, and not just one named {names_listed([name])}: give a file with one"
        )
    kernel = kernels[0]
    if not (info := kernel.info()):
        raise PushtraceError(f"{path} declares no registers: start from the capsule's `sass show`")
    texts = [each.text or "" for each in kernel.instructions]
    if any(map(SYMBOL.search, texts)):
        raise PushtraceError(f"the code in {path} is not linked: start from the capsule's `sass show`")
    report = check_kernels([kernel])
    if report.findings or not report.is_complete:
        what = (
            counted(len(report.findings), "hazard")
            if report.findings
            else "instructions that it cannot analyse"
        )
        raise PushtraceError(
            f"`pushtrace sass check {path}` finds {what}, so it is not run: mend what that shows"
        )
    return info, {int(bank, 16) for text in texts for bank in _BANK.findall(text)}


def _problem_with(info: KernelInfo, banks: set[int], launch: chains.Launch, capsule: Capsule) -> str | None:
    """The launch keeps its sizes, arguments and constants, so those must suit the new code."""
    qmd = Qmd("V04_00", launch.qmd)
    (dynamic_bytes,) = HopperField.DYNAMIC_SHARED_BYTES.struct.unpack_from(
        launch.bank, HopperField.DYNAMIC_SHARED_BYTES.offset
    )
    if max(map(sum, info.parameters), default=0) > len(launch.bank) - grids.HEAD_BYTES:
        return "takes more arguments"
    if info.shared_bytes + dynamic_bytes > qmd.shared_bytes:
        return "needs more shared memory"
    if (info.stack_bytes or 0) + grids.RESERVED_LOCAL_BYTES > chains.local_bytes([launch]):
        return "needs a larger stack"
    if info.block and tuple(info.block) != qmd.block:
        return "was compiled for another block"
    threads = qmd.block[0] * qmd.block[1] * qmd.block[2]
    if info.registers > qmd.registers and threads > grids.most_threads(info.registers):
        return "has too many registers for the block"
    for bank in banks:
        if not qmd.number(f"CONSTANT_BUFFER_VALID({bank})") or bank in _PREFETCH_BANKS:
            return f"uses constant bank {bank}, which that lacks"
    for bank, section in info.banks.items():
        upper, lower = (
            qmd.number(f"CONSTANT_BUFFER_ADDR_{half}_SHIFTED6({bank})") for half in ("UPPER", "LOWER")
        )
        address = (upper << 32 | lower) << 6
        # Bank 2 has the compiler's constants. The others have the module's variables, which are kept.
        if bank == 2 and capsule.memory_at(range(address, address + len(section.data))) != section.data:
            return "has other constants"
    return None


def replacement_for(capsule: Capsule, text: str, path: Path) -> Replacement:
    """Read and check a cubin or a listing. Nothing is sent."""
    name = _chosen_name(capsule, text)
    kernels = frozenset(index for index, each in enumerate(capsule.manifest.kernels) if each.name == name)
    info, banks = _checked_kernel(path, name)
    had_effect = False
    for step in capsule.manifest.steps:
        payload, changed = capsule.read(step.payload), step.changed_ranges
        for launch in {launch_in(payload, each) for each in step.launches if each.kernel in kernels}:
            if problem := _problem_with(info, banks, launch, capsule):
                raise PushtraceError(
                    f"the kernel in {path} does not fit the frozen launch, since it {problem}: change only "
                    "its instructions"
                )
            pointers = pointers_in(launch.bank[grids.HEAD_BYTES :]).values()
            had_effect |= any(changed.overlaps(range(each, each + 1)) for each in pointers)
    return Replacement(kernels, name, path, info, had_effect)


def _with_code(launch: chains.Launch, info: KernelInfo, address: int) -> chains.Launch:
    qmd, bank = Qmd("V04_00", launch.qmd), bytearray(launch.bank)
    fields = qmd.fields | grids.code_fields(address, info.code.size)
    fields["REGISTER_COUNT"] = max(qmd.registers, info.registers)
    fields["BARRIER_COUNT"] = max(qmd.number("BARRIER_COUNT"), info.barriers)
    HopperField.CODE_ADDRESS.struct.pack_into(bank, HopperField.CODE_ADDRESS.offset, address)
    return chains.Launch(Qmd.from_fields("V04_00", fields).encode(), bytes(bank))


def install(session: Session, replacements: list[Replacement]) -> None:
    """Upload the new code. No step may have run yet."""
    places: dict[int, tuple[KernelInfo, int]] = {}
    for each in replacements:
        places |= dict.fromkeys(each.kernels, (each.info, session.memory.upload_code(each.info.code.data)))
    session.invalidate_caches()

    def swap(operation: manifest.Launch, launch: chains.Launch) -> chains.Launch:
        return _with_code(launch, *places[operation.kernel]) if operation.kernel in places else launch

    session.swap = swap
