"""Instructions' text, from nvdisasm. Starting it costs as much as 20,000 instructions, so ask in batches."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pushtrace.sass.cubin.cache import cached
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES, NOP, word_bytes, words_of
from pushtrace.sass.tools import ToolError, find_tool, run_tool, scratch_folder

SYMBOL = re.compile(r"(?:`|\d+@\w+)\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
"""An operand that the linker fills in, such as `32@lo(table)`."""
_LINE = re.compile(
    r"^(?:\s+/\*([0-9a-f]{4,})\*/ +(.*);|(\S.*):|\t\.section\t(.+?),\".*)[ \r]*$", re.MULTILINE
)
_LABEL = re.compile(r"`\(([^()]+)\)")
_BACK_TO_START = re.compile(r"`\(\(\(\.text\.\S+ - \.\) - (0x[0-9a-f]+)\)\)")
"""How an indirect branch's base is printed before linking. It looks like a relocation, but has none."""
_NOTE = re.compile(r' *\(\*"(.*?)"\*\)')
_TARGETS_NOTE = "BRANCH_TARGETS "
_JUMP_TABLES = b".nv.constant2."
_REJECTED_AT = re.compile(r"at address 0x([0-9a-f]+)")
_TARGET = re.compile(
    r"(?:@\S+ )?(?:BRA|BSSY|CALL\.REL|RET\.REL|LEPC|WARPSYNC\.COLLECTIVE)\b.* (0x[0-9a-f]+)",
)


class Line(NamedTuple):
    text: str | None
    """Without the semicolon, and with a target as its offset: `@P0 BRA 0x130`. None if it is illegal."""
    targets: tuple[int, ...] = ()
    """The offsets that it names: where it branches, calls or reconverges, or RET's base."""


def _nvdisasm(data: bytes, *options: str, caches: bool) -> str:
    def answer() -> str:
        with scratch_folder() as folder:
            (folder / "code").write_bytes(data)
            return run_tool("nvdisasm", *options, "code", folder=folder)

    if not caches:
        return answer()
    program = find_tool("nvdisasm")
    status = program.stat()
    return cached(repr((program, status.st_size, status.st_mtime_ns, options)).encode() + data, answer)


def resolved(text: str, offset: int, labels: Mapping[str, int]) -> Line:
    """Return the line of the instruction at `offset`, with offsets in place of nvdisasm's labels."""
    if "(" not in text:
        return Line(text)
    text = _BACK_TO_START.sub(lambda distance: hex(-offset - int(distance[1], 16)), text)
    names = _LABEL.findall(text)
    for note in _NOTE.findall(text):
        if note.startswith(_TARGETS_NOTE):
            names += note.removeprefix(_TARGETS_NOTE).split(",")
    text = _LABEL.sub(lambda use: hex(labels[use[1]]) if use[1] in labels else use[0], _NOTE.sub("", text))
    return Line(text, tuple(labels[name] for name in names if name in labels))


def disassemble_cubin(image: bytes, symbols: Iterable[int] = ()) -> dict[str, list[Line]]:
    """Return the lines of each code section, or only of the functions with these symbol indexes."""
    indexes = ",".join(map(str, symbols))
    options = ("--cuda-function-index", indexes) if indexes else ()
    # Its data-flow pass is slow, but without it nvdisasm leaves out the targets of indirect branches.
    pass_option = () if _JUMP_TABLES in image else ("--no-dataflow",)
    sections: dict[str, tuple[list[str], dict[str, int]]] = {}
    texts: list[str] = []
    labels: dict[str, int] = {}
    output = _nvdisasm(image, "--print-code", *pass_option, *options, caches=True)
    for _, text, label, section in _LINE.findall(output):
        if text:
            texts.append(text.rstrip())
        elif label:
            labels[label] = len(texts) * INSTRUCTION_BYTES
        elif section:
            texts, labels = sections[section] = [], {}
    return {
        name: [resolved(text, index * INSTRUCTION_BYTES, labels) for index, text in enumerate(texts)]
        for name, (texts, labels) in sections.items()
    }


def _legal_texts(code: bytes, arch: str, base: int, caches: bool) -> list[str | None]:
    options = ("--no-dataflow", "--binary", "SM" + arch.removeprefix("sm_"), "--base-address", hex(base))
    lines = _LINE.findall(_nvdisasm(code, *options, caches=caches))
    texts = {int(offset, 16): _NOTE.sub("", text).rstrip() for offset, text, _, _ in lines if text}
    return [texts.get(offset) for offset in range(base, base + len(code), INSTRUCTION_BYTES)]


def _require_working(arch: str) -> None:
    """Raise if nvdisasm cannot even read a NOP, so that the user's code does not get the blame."""
    if _legal_texts(word_bytes(NOP), arch, 0, caches=True) != ["NOP"]:
        raise ToolError("nvdisasm", 0, "its output is not a disassembly")


def _texts(code: bytes, arch: str, base: int, caches: bool) -> list[str | None]:
    """Return each word's text, or None for an illegal word.

    One illegal word fails a whole run of nvdisasm. So it runs again without the words that it names, or on
    each half if it names none.
    """
    remaining = bytearray(code)
    # It does not say where a word of zeros is, and those come in runs.
    named = {index * INSTRUCTION_BYTES for index, word in enumerate(words_of(code)) if not word}
    rejected: set[int] = set()
    while True:
        for start in named:
            remaining[start : start + INSTRUCTION_BYTES] = word_bytes(NOP)
        rejected |= named
        try:
            texts = _legal_texts(bytes(remaining), arch, base, caches)
            break
        except ToolError as error:
            named = {int(address, 16) - base for address in _REJECTED_AT.findall(error.messages)}
            named = {start for start in named if start in range(0, len(code), INSTRUCTION_BYTES)} - rejected
        if not named:
            texts = _texts_in_halves(bytes(remaining), arch, base, caches)
            break
    if not any(texts):
        _require_working(arch)
    return [None if index * INSTRUCTION_BYTES in rejected else text for index, text in enumerate(texts)]


def _texts_in_halves(code: bytes, arch: str, base: int, caches: bool) -> list[str | None]:
    _require_working(arch)
    if middle := len(code) // INSTRUCTION_BYTES // 2 * INSTRUCTION_BYTES:
        return _texts(code[:middle], arch, base, caches) + _texts(code[middle:], arch, base + middle, caches)
    return [None]


def disassemble_words(
    words: Sequence[int], arch: str = "sm_90a", *, caches: bool = False
) -> list[str | None]:
    """Return each word's text as if they lay in a row from offset 0, or None where nvdisasm rejects it.

    With `caches`, the answer is cached.
    """
    return _texts(b"".join(map(word_bytes, words)), arch, 0, caches) if words else []


def _rebased(text: str | None, start: int) -> Line:
    if text and (match := _TARGET.fullmatch(text)):
        target = int(match[1], 16) - start
        return Line(text[: match.start(1)] + hex(target), (target,))
    return Line(text)


def disassemble_code(codes: Sequence[bytes], arch: str) -> list[list[Line]]:
    """Disassemble kernels that have no cubin, in one run. Their indirect branches get no targets."""
    texts = _texts(b"".join(codes), arch, 0, caches=True) if any(codes) else []
    kernels, first = [], 0
    for code in codes:
        end = first + len(code) // INSTRUCTION_BYTES
        kernels.append([_rebased(text, first * INSTRUCTION_BYTES) for text in texts[first:end]])
        first = end
    return kernels
