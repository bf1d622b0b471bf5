"""Puts assembled kernels into the cubin that they were listed from, which keeps its data and attributes.

The cubin names instructions by offset in many places. The `/*OFFSET*/` that begins a line says which it is.
"""

import itertools
import re
import struct
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from pushtrace.errors import PushtraceError
from pushtrace.sass.asm import elf
from pushtrace.sass.asm.declared import Declared
from pushtrace.sass.asm.elf import ElfEditor, SectionHeader, Symbol
from pushtrace.sass.asm.new_cubin import indirect_branches
from pushtrace.sass.asm.resources import Assembled
from pushtrace.sass.asm.source import KernelSource, LineError
from pushtrace.sass.cubin.attributes import (
    MBARRIER_OP_WORDS,
    OLD_BARRIERS_MASK,
    OLD_BARRIERS_SHIFT,
    Attribute,
    Format,
    Record,
    read_records,
    record_bytes,
)
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES
from pushtrace.sass.cubin.files import only_cubin, read_kernels
from pushtrace.sass.cubin.kernel import Instruction, Kernel
from pushtrace.sass.cubin.reader import SYMBOL_INDEX_MASK
from pushtrace.sass.cubin.sections import cubin_kernels
from pushtrace.sass.ir.notation import SHAPE_DIRECTIVES, immediate_of
from pushtrace.sass.ir.syntax import mnemonic_of

_OLD_REGISTERS_SHIFT = 24
_RELOCATION_HEAD, _ADDEND = struct.Struct("<QII"), struct.Struct("<q")
_JUMP_TABLES = ".nv.constant2."
_POINTER = struct.Struct("<Q")
# HFMA2.MMA with a pair of halves is one of the compiler's ways to load a number.
_HAS_IMMEDIATE = re.compile(r"[^[]*(?: 0x|HFMA2)[^[]*")
_CALLS_THROUGH_POINTER = re.compile(r"CALL\.REL\S* U?R\d")

_WORDS_AN_OFFSET = {
    Attribute.COOP_GROUP_INSTR_OFFSETS: 1,
    Attribute.INT_WARP_WIDE_INSTR_OFFSETS: 1,
    Attribute.SYSCALL_OFFSETS: 1,
    Attribute.UNUSED_LOAD_BYTE_OFFSET: 2,
    Attribute.MBARRIER_INSTR_OFFSETS: MBARRIER_OP_WORDS,
}
"""Lists whose entries each begin with an instruction's offset."""
_FOR_TOOLS_ONLY = (Attribute.ANNOTATIONS, Attribute.INSTR_REG_MAP)
_UNDERSTOOD = frozenset(Attribute)


def is_as_listed(text: str, was: Instruction) -> bool:
    return " ".join((was.text or "").split()) == text


def _not_there(origin: str, source: KernelSource) -> LineError:
    return LineError(source.line, f"{origin} has no {source.name} for sm_90: name the cubin that was listed")


def _cubin_with(path: Path, source: KernelSource) -> bytes:
    """Return the cubin for sm_90, in a file of one or more, that has the kernel."""
    similar = read_kernels(path, arch="sm_90", name=source.name)
    named = [each for each in similar if each.name == source.name]
    if not (kernels := [each for each in named if each.arch == source.arch] or named):
        raise _not_there(str(path), source)
    return only_cubin(path, kernels, "extract one with `cuobjdump -xelf all`, and name it").image or b""


class ExistingCubin:
    def __init__(self, path: Path, sources: Sequence[KernelSource]) -> None:
        self._image, self._origin = _cubin_with(path, sources[0]), str(path)
        names = {source.name for source in sources}
        self.kernels = {each.name: each for each in cubin_kernels(self._image, str(path), names.__contains__)}
        for source in sources:
            self._require_alike(source)

    def _require_alike(self, source: KernelSource) -> None:
        if (kernel := self.kernels.get(source.name)) is None:
            raise _not_there(self._origin, source)
        info = kernel.info()
        if info is None:
            return
        kept = {
            "shared": info.shared_bytes,
            "stack": info.stack_bytes or 0,
            "mbarriers": info.mbarriers or 0,
            "maxclusterrank": info.most_cluster_blocks or 0,
        }
        for name, (line, value) in source.settings.items():
            if kept.get(name, value) != value:
                raise LineError(line, f"--into cannot change .{name}: put back {kept[name]}")
        for name, member in SHAPE_DIRECTIVES.items():
            if source.shapes.get(member) not in (None, getattr(info, member)):
                raise LineError(source.line, f"--into cannot change .{name} of {source.name}: put it back")
        if source.parameters and tuple(source.parameters) != info.parameters:
            raise LineError(
                source.line, f"--into cannot change the parameters of {source.name}: put them back"
            )

    def with_kernels(self, kernels: Sequence[Assembled]) -> bytes:
        try:
            editor = ElfEditor(self._image)
            for kernel in kernels:
                _Replacement(editor, self.kernels[kernel.layout.source.name], kernel).make()
            return editor.image()
        except (struct.error, LookupError, ValueError):
            raise PushtraceError(f"{self._origin} is damaged: copy or compile it again") from None


def _branches(records: list[Record]) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield each indirect branch's offset and targets."""
    for record in records:
        words = record.values if record.number == Attribute.INDIRECT_BRANCH_TARGETS else ()
        while words:
            offset, _, count, *_ = words
            yield offset, words[3 : 3 + count]
            words = words[3 + count :]


class _Replacement:
    def __init__(self, editor: ElfEditor, old: Kernel, new: Assembled) -> None:
        self._editor, self._old, self._new = editor, old, new
        self._section = editor.indexes[f".text.{old.name}"]
        self._function = editor.sections[self._section].info & SYMBOL_INDEX_MASK
        offsets = new.layout.new_offsets
        self._has_moved = len(new.code) != len(old.code) or any(was != now for was, now in offsets.items())
        self._has_moved |= len(offsets) * INSTRUCTION_BYTES != len(old.code)

    def _refusal(self, reason: str) -> LineError:
        return LineError(self._new.layout.source.line, reason)

    def _moved(self, offset: int) -> int:
        """Return the new place of an old offset. A relocation's offset may lie inside an instruction."""
        inside = offset % INSTRUCTION_BYTES
        if offset == len(self._old.code):
            return len(self._new.code)
        if (new := self._new.layout.new_offsets.get(offset - inside)) is None:
            raise self._refusal(
                f"the cubin refers to the instruction at {offset - inside:#x} of {self._old.name}: "
                f"keep a line that begins with /*{offset - inside:04x}*/"
            )
        return new + inside

    def _place(self, offset: int) -> int:
        """Return the new offset of a function's start or end. It follows the label, if there is one."""
        if offset == 0:
            return 0
        label = self._new.layout.source.labels.get(f".L_{offset:04x}")
        return self._moved(offset) if label is None else label

    def _target(self, offset: int) -> int:
        """Return the new place of a target. A return address stays just after its call."""
        call = offset - INSTRUCTION_BYTES
        if call in self._new.layout.new_offsets and call < len(self._old.code):
            text = self._old.instructions[call // INSTRUCTION_BYTES].text
            if text and mnemonic_of(text).startswith("CALL"):
                return self._moved(call) + INSTRUCTION_BYTES
        return self._place(offset)

    def make(self) -> None:
        self._require_declared()
        self._require_relocated_lines()
        self._editor.replace(self._section, self._new.code)
        name = f".nv.info.{self._old.name}"
        records = self._records(name)
        self._write_tables(records)
        if self._has_moved:
            self._move_relocations()
            self._move_symbols()
        self._editor.replace(self._editor.indexes[name], record_bytes(self._kernel_records(records)))
        if self._old.info():
            self._write_counts()

    def _require_declared(self) -> None:
        if (info := self._old.info()) is None:
            return
        size = sum(info.parameters[-1]) if info.parameters else 0
        declared = Declared(self._old.arch, size, info.stack_bytes != 0, info.mbarriers is not None)
        compiled = {" ".join((each.text or "").split()) for each in self._old.instructions}
        rows = zip(self._new.layout.placed, self._new.texts, self._new.opcodes, strict=True)
        for placed, text, opcode in rows:
            if " ".join(text.split()) not in compiled and (missing := declared.missing(text, opcode)):
                raise LineError(
                    placed.statement.line, f"{missing.what}: compile the cubin of --into with that"
                )

    def _require_relocated_lines(self) -> None:
        """Refuse a changed or copied line that has a relocation, since the linker patches just one place."""
        relocated = {
            offset - offset % INSTRUCTION_BYTES
            for index, header in self._relocation_tables()
            if header.info == self._section
            for start in range(0, header.size, header.entry_size)
            for offset in _RELOCATION_HEAD.unpack_from(self._editor.content(index), start)[:1]
        }
        for offset, (line, _, text, old_offset), _ in self._new.layout.placed:
            if old_offset is None or old_offset not in relocated:
                continue
            was = self._old.instructions[old_offset // INSTRUCTION_BYTES]
            is_copy = self._new.layout.new_offsets[old_offset] != offset
            if is_copy or not (text.startswith(".word") or is_as_listed(text, was)):
                raise LineError(line, "the linker fills in this instruction: keep it once, with its text")

    def _relocation_tables(self) -> Iterator[tuple[int, SectionHeader]]:
        """Yield the relocation sections with their indexes, except those of debug information."""
        sections = self._editor.sections
        for index, header in enumerate(sections):
            if header.type in (elf.REL, elf.RELA) and header.size and sections[header.info].flags:
                yield index, header

    def _records(self, section: str) -> list[Record]:
        return list(read_records(self._editor.content(self._editor.indexes[section])))

    def _symbols(self) -> list[Symbol]:
        table = self._editor.content(self._editor.indexes[".symtab"])
        return [Symbol(*fields) for fields in elf.SYMBOL.iter_unpack(table)]

    def _move_symbols(self) -> None:
        def moved(symbol: Symbol) -> Symbol:
            if symbol.section != self._section:
                return symbol
            start = self._place(symbol.value)
            return symbol._replace(value=start, size=self._place(symbol.value + symbol.size) - start)

        table = b"".join(elf.SYMBOL.pack(*moved(symbol)) for symbol in self._symbols())
        self._editor.replace(self._editor.indexes[".symtab"], table)

    def _move_relocations(self) -> None:
        """Update the relocations that patch this code, and those whose value is a place in it."""
        symbols = self._symbols()
        for index, header in list(self._relocation_tables()):
            table = bytearray(self._editor.content(index))
            for start in range(0, len(table), header.entry_size):
                offset, kind, named = _RELOCATION_HEAD.unpack_from(table, start)
                if header.info == self._section:
                    _RELOCATION_HEAD.pack_into(table, start, self._moved(offset), kind, named)
                if header.type == elf.RELA and symbols[named].section == self._section:
                    base, at = symbols[named].value, start + _RELOCATION_HEAD.size
                    (addend,) = _ADDEND.unpack_from(table, at)
                    target = self._target(base + addend) if addend else self._place(base)
                    _ADDEND.pack_into(table, at, target - self._place(base))
            self._editor.replace(index, bytes(table))

    def _write_tables(self, records: list[Record]) -> None:
        """Update the code offsets in the kernel's own constant bank. They have no relocations."""
        index = self._editor.indexes.get(_JUMP_TABLES + self._old.name, 0)
        before = self._editor.content(index)
        after = bytearray(before)
        # Functions come first, since a jump table may have two words that look like a pointer.
        for start, data in (*self._function_pointers(before), *self._jump_tables(before, records)):
            after[start : start + len(data)] = data
        if after != before:
            self._editor.replace(index, bytes(after))

    def _function_pointers(self, bank: bytes) -> Iterator[tuple[int, bytes]]:
        """Yield the changes to function pointers, which in a whole program are offsets in the kernel."""
        texts = [each.statement.text for each in self._new.layout.placed]
        if not self._has_moved or not any(map(_CALLS_THROUGH_POINTER.search, texts)):
            return
        starts = {each.value for each in self._symbols() if each.section == self._section}
        moved = {start: now for start in starts if (now := self._place(start)) != start}
        self._refuse_numbers_of(moved)
        places = range(0, len(bank) - _POINTER.size + 1, _POINTER.size)
        found = {at: was for at in places if (was := _POINTER.unpack_from(bank, at)[0]) in moved}
        for was in moved.keys() - found.values():
            if not any(f" {moved[was]:#x}" in text for text in texts):
                raise self._refusal(
                    f"what points at the function at {was:#x} of {self._old.name} is not known: "
                    "keep it where it was"
                )
        yield from ((at, _POINTER.pack(moved[was])) for at, was in found.items())

    def _refuse_numbers_of(self, functions: Container[int]) -> None:
        """Refuse a number that equals a moved function's old offset. It may or may not be an address."""
        for line, _, text, old_offset in self._new.layout.source.statements:
            if old_offset is None or old_offset >= len(self._old.code) or not _HAS_IMMEDIATE.fullmatch(text):
                continue
            was = self._old.instructions[old_offset // INSTRUCTION_BYTES]
            if (number := immediate_of(was.word)) in functions and is_as_listed(text, was):
                raise LineError(
                    line,
                    f"this may load the address of the function at {number:#x}, which has moved: "
                    "label that and load `(LABEL), or take the /*OFFSET*/ off this line to keep the number",
                )

    def _jump_tables(self, bank: bytes, records: list[Record]) -> Iterator[tuple[int, bytes]]:
        """ptxas lists an indirect branch's targets in the order of its table, so that is how to find it."""
        placed = self._new.layout.placed
        changes = {
            was: placed[self._moved(offset) // INSTRUCTION_BYTES] for offset, was in _branches(records)
        }
        if all(was == branch.branch_targets for was, branch in changes.items()):
            return
        before = tuple(word for (word,) in struct.iter_unpack("<I", bank))
        for was, (_, statement, now) in changes.items():
            starts = [at for at in range(len(before)) if before[at : at + len(was)] == was]
            if len(was) != len(now) or not starts:
                raise LineError(
                    statement.line,
                    f"this branch's table cannot be rewritten: keep its {len(was)} BRANCH_TARGETS",
                )
            yield from ((4 * start, struct.pack(f"<{len(now)}I", *now)) for start in starts)

    def _kernel_records(self, records: list[Record]) -> Iterator[Record]:
        new, info = self._new, self._old.info()
        fresh = {
            Attribute.EXIT_INSTR_OFFSETS: Record(Attribute.EXIT_INSTR_OFFSETS, new.exits),
            Attribute.INDIRECT_BRANCH_TARGETS: Record(
                Attribute.INDIRECT_BRANCH_TARGETS, indirect_branches(new)
            ),
        }
        if info and new.barriers != info.barriers:
            fresh[Attribute.NUM_BARRIERS] = Record(Attribute.NUM_BARRIERS, (new.barriers,), Format.BVAL)
        numbered: dict[int, Record] = {record.number: record for record in fresh.values()}
        for record in records:
            if record.number in numbered:
                record = numbered.pop(record.number)
            elif record.number == Attribute.MAXREG_COUNT and info and new.registers > info.registers:
                record = record._replace(values=(max(*record.values, new.registers),))
            elif self._has_moved and record.format == Format.SVAL:
                record = self._moved_record(record)
            if record.values:
                yield record
        yield from (record for record in numbered.values() if record.values)

    def _moved_record(self, record: Record) -> Record:
        if record.number in _FOR_TOOLS_ONLY:
            return record._replace(values=())
        if record.number not in _UNDERSTOOD:
            raise self._refusal(
                f"{self._old.name} has attribute {record.number:#x}, which may hold offsets: "
                "keep each instruction where it was"
            )
        if (stride := _WORDS_AN_OFFSET.get(Attribute(record.number))) is None:
            return record
        places = zip(itertools.cycle(range(stride)), record.values)
        return record._replace(
            values=tuple(value if place else self._moved(value) for place, value in places)
        )

    def _write_counts(self) -> None:
        editor, new = self._editor, self._new
        counted = (Attribute.REGCOUNT, (self._function,))
        records = [
            each._replace(values=(self._function, new.registers))
            if (each.number, each.values[:1]) == counted
            else each
            for each in self._records(".nv.info")
        ]
        editor.replace(editor.indexes[".nv.info"], record_bytes(records))
        # Before CUDA 13 the code's section header had the counts too.
        header = editor.sections[self._section]
        if header.info >> _OLD_REGISTERS_SHIFT:
            header = header._replace(info=new.registers << _OLD_REGISTERS_SHIFT | self._function)
        if header.flags >> OLD_BARRIERS_SHIFT & OLD_BARRIERS_MASK:
            others = header.flags & ~(OLD_BARRIERS_MASK << OLD_BARRIERS_SHIFT)
            header = header._replace(flags=others | new.barriers << OLD_BARRIERS_SHIFT)
        editor.sections[self._section] = header
