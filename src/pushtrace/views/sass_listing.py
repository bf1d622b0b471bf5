"""The listing of `sass show`, which `sass asm` reads back."""

from collections.abc import Iterator

from pushtrace.sass.cubin import KernelInfo
from pushtrace.sass.kernel import Instruction, Kernel
from pushtrace.sass.listing import format_control, label_of, with_nan_bits
from pushtrace.views.terminal import printable


def _directives(info: KernelInfo) -> Iterator[str]:
    yield f".registers {info.registers}"
    if info.shared_bytes:
        yield f".shared {info.shared_bytes}"
    if info.barriers:
        yield f".barriers {info.barriers}"
    if info.stack_bytes:
        yield f".stack {info.stack_bytes}"
    yield from (f".param {each.size} at {each.offset}" for each in info.parameters)


def _statement(instruction: Instruction) -> str:
    text, targets = instruction.text, instruction.targets
    if text is None:
        return f".word {instruction.word:#034x}"
    if len(targets) == 1 and text.endswith(f" {targets[0]:#x}"):
        return f"{text.rpartition(' ')[0]} `({label_of(targets[0])})"
    if targets:
        return f'{text} (*"BRANCH_TARGETS {",".join(map(label_of, targets))}"*)'
    return with_nan_bits(text, instruction.word)


def listing_lines(kernel: Kernel) -> Iterator[str]:
    yield f".kernel {printable(kernel.name)}"
    yield f".arch {kernel.arch}"
    if info := kernel.info():
        yield from _directives(info)
    labelled = {target for each in kernel.instructions for target in each.targets}
    for each in kernel.instructions:
        if each.offset in labelled:
            yield f"{label_of(each.offset)}:"
        hides_reuse = (each.text or "").count(".reuse") != each.control.reuse.bit_count()
        control = format_control(each.control, with_reuse=hides_reuse)
        yield f"/*{each.offset:04x}*/ {control}  {printable(_statement(each))} ;"
    yield ""
