"""The listing of `sass show`, which `sass asm` reads back. All that is derived stands in comments."""

import itertools
from collections.abc import Iterator, Sequence

from pushtrace.sass.cubin.control import INSTRUCTION_BYTES, words_of
from pushtrace.sass.cubin.kernel import Instruction, Kernel
from pushtrace.sass.cubin.reader import KernelInfo
from pushtrace.sass.ir.notation import SHAPE_DIRECTIVES, format_control, label_of, with_nan_bits
from pushtrace.sass.ir.register_file import READ_WINDOW
from pushtrace.sass.ir.syntax import opcode_of
from pushtrace.sass.ir.waits import GROUP_COUNTER
from pushtrace.sass.show.banks import BankReads
from pushtrace.sass.show.producers import Producer
from pushtrace.sass.show.summary import Annotations, Summary, annotations_of, summary_of
from pushtrace.text.names import demangle
from pushtrace.text.terminal import printable
from pushtrace.text.units import counted

_TEXT_WIDTH = 48
_MOST_PRODUCERS = 4


def _directives(info: KernelInfo) -> Iterator[str]:
    yield f".registers {info.registers}"
    if info.shared_bytes:
        yield f".shared {info.shared_bytes}"
    if info.barriers:
        yield f".barriers {info.barriers}"
    if info.mbarriers is not None:
        yield f".mbarriers {info.mbarriers}"
    if info.stack_bytes:
        yield f".stack {info.stack_bytes}"
    for name, member in SHAPE_DIRECTIVES.items():
        if sizes := getattr(info, member):
            yield f".{name} {', '.join(map(str, sizes))}"
    if info.needs_cluster and not info.cluster:
        yield ".explicitcluster"
    if info.most_cluster_blocks:
        yield f".maxclusterrank {info.most_cluster_blocks}"
    yield from (f".param {each.size} at {each.offset}" for each in info.parameters)


def _raw(word: int) -> str:
    return f".word {word:#034x}"


def _statement(instruction: Instruction, offsets: range) -> str:
    text, targets = instruction.text, instruction.targets
    if text is None:
        return _raw(instruction.word)
    if not targets or not all(target in offsets for target in targets):
        return with_nan_bits(text, instruction.word)
    if len(targets) == 1 and text.endswith(f" {targets[0]:#x}"):
        return f"{text.rpartition(' ')[0]} `({label_of(targets[0])})"
    return f'{text} (*"BRANCH_TARGETS {",".join(map(label_of, targets))}"*)'


def _producer(producer: Producer, instructions: Sequence[Instruction]) -> str:
    instruction = instructions[producer.instruction]
    opcode = opcode_of(instruction.text or "?")
    return f"{opcode} {instruction.offset:04x}{' to read' * (producer.until == 'read')}"


def _waits(producers: list[Producer], instructions: Sequence[Instruction]) -> Iterator[str]:
    for counter, group in itertools.groupby(producers, lambda each: each.counter):
        names = [_producer(each, instructions) for each in group]
        if len(names) > _MOST_PRODUCERS:
            names[_MOST_PRODUCERS - 1 :] = [f"and {len(names) - _MOST_PRODUCERS + 1} more"]
        yield f"{'gsb0' if counter == GROUP_COUNTER else f'b{counter}'}: {', '.join(names)}"


def _banks(reading: BankReads) -> Iterator[str]:
    if reading.hits:
        yield "reuses " + ", ".join(map(str, reading.hits))
    if reading.has_conflict:
        crowded = [f"{READ_WINDOW} from bank {reading.crowded_bank}"] * (reading.crowded_bank is not None)
        late = [f"{counted(reading.delay, 'cycle')} late"] * bool(reading.delay)
        yield "bank conflict: " + ", ".join(crowded + late)


def _annotated(kernel: Kernel, annotations: Annotations, shows_words: bool) -> Iterator[str]:
    instructions, offsets = kernel.instructions, range(0, len(kernel.code), INSTRUCTION_BYTES)
    labelled = {target for each in instructions for target in each.targets}
    for index, each in enumerate(instructions):
        if each.offset in labelled:
            yield f"{label_of(each.offset)}:"
        remarks = [f"{each.word:#034x}"] if shows_words else []
        if index in annotations.producers:
            remarks += _waits(annotations.producers[index], instructions)
        if index in annotations.bank_reads:
            remarks += _banks(annotations.bank_reads[index])
        if each.text is None:
            remarks.append("nvdisasm rejects it")
        hides_reuse = (each.text or "").count(".reuse") != each.control.reuse.bit_count()
        statement = f"{_statement(each, offsets)} ;"
        if remarks:
            statement = f"{statement:{_TEXT_WIDTH}} // {'; '.join(remarks)}"
        control = format_control(each.control, with_reuse=hides_reuse)
        yield f"/*{each.offset:04x}*/ {control}  {printable(statement)}"


def _without_text(kernel: Kernel) -> Iterator[str]:
    for index, (word, control) in enumerate(zip(words_of(kernel.code), kernel.controls, strict=True)):
        fields = format_control(control, with_reuse=True)
        yield f"/*{index * INSTRUCTION_BYTES:04x}*/ {fields}  {_raw(word)} ;"


def _totals(summary: Summary) -> Iterator[str]:
    yield (
        f"{counted(summary.instructions, 'instruction')} and {summary.padding} of padding; "
        f"{counted(summary.stall_cycles, 'stall cycle')}, {counted(summary.yields, 'yield')}, "
        f"{counted(summary.waits, 'wait')} on {counted(len(summary.counters), 'counter')}"
    )
    flags = counted(summary.reuse_flags, "reuse flag")
    if summary.tensor is None:
        yield flags
        return
    unknown = summary.unknown_operands
    yield (
        f"{flags}, {counted(summary.reuse_hits or 0, 'hit')}; "
        f"{counted(summary.bank_conflicts or 0, 'bank conflict')}, "
        f"costing {counted(summary.bank_delay_cycles or 0, 'cycle')}"
        + (f"; leaves out {counted(unknown, 'instruction')} whose operands are not known" if unknown else "")
    )
    yield "tensor: " + (", ".join(f"{count:,} {name}" for name, count in summary.tensor.items()) or "none")


def _heading(kernel: Kernel, annotations: Annotations | None) -> Iterator[str]:
    info = kernel.info()
    registers = f", {counted(info.registers, 'register')}" if info else ""
    yield printable(f"{demangle(kernel.name)}  [{kernel.arch}{registers}, in {kernel.origin}]")
    yield from (f"  {printable(line)}" for line in _totals(summary_of(kernel, annotations)))


def summary_lines(kernel: Kernel, *, with_text: bool = True) -> Iterator[str]:
    return _heading(kernel, annotations_of(kernel) if with_text else None)


def listing_lines(kernel: Kernel, *, with_text: bool = True, shows_words: bool = False) -> Iterator[str]:
    """Yield the kernel's listing. Without text it needs no nvdisasm."""
    annotations = annotations_of(kernel) if with_text else None
    yield from (f"// {line}" for line in _heading(kernel, annotations))
    yield f".kernel {printable(kernel.name)}"
    yield f".arch {kernel.arch}"
    if info := kernel.info():
        yield from _directives(info)
    yield from _annotated(kernel, annotations, shows_words) if annotations else _without_text(kernel)
    if info:
        yield from (f".mbarrier_op {', '.join(map(hex, words))}" for words in info.mbarrier_ops)
    yield ""
