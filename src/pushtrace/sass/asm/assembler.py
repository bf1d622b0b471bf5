"""From a listing to a cubin."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pushtrace.errors import PushtraceError
from pushtrace.sass.asm.encoder import Encoder, Refusal, Request
from pushtrace.sass.asm.existing_cubin import ExistingCubin, is_as_listed
from pushtrace.sass.asm.forms import learned_forms
from pushtrace.sass.asm.layout import Layout, Placed, lay_out
from pushtrace.sass.asm.new_cubin import new_cubin
from pushtrace.sass.asm.resources import Assembled, with_resources
from pushtrace.sass.asm.source import KernelSource, LineError, Statement, parse_listing, require_one_cubin
from pushtrace.sass.cubin.bare import kernel_size
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES, control_of, with_control, word_bytes
from pushtrace.sass.cubin.disassembly import SYMBOL, disassemble_words
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.ir.syntax import mnemonic_of
from pushtrace.text.phrases import first_few_counted

_RAW_WORD = re.compile(r"\.word 0x([0-9a-fA-F]{1,32})")
_NAMES_AN_OFFSET = re.compile(r"(?:@\S+ )?(?:BRA|BRXU?|BSSY|CALL\.REL|RET\.REL|LEPC|WARPSYNC\.COLLECTIVE)\b")
_LINES_NAMED = 5


class Assembly(NamedTuple):
    cubin: bytes
    kernels: list[Assembled]


class _Word(NamedTuple):
    bits: int
    text: str


@contextlib.contextmanager
def naming_lines(origin: str) -> Iterator[None]:
    """Put the file and the line before the message of each LineError."""
    try:
        yield
    except LineError as error:
        raise PushtraceError(f"{origin}, line {error.line}: {error}") from None


def assemble(listing: str, origin: str = "the listing", *, into: Path | None = None) -> Assembly:
    """Assemble a listing. With `into`, its kernels replace their namesakes in a copy of their cubin there."""
    with naming_lines(origin):
        return assemble_sources(parse_listing(listing), into)


def assemble_sources(sources: Sequence[KernelSource], into: Path | None) -> Assembly:
    require_one_cubin(sources)
    old = ExistingCubin(into, sources) if into else None
    kernels = encode_kernels(list(map(lay_out, sources)), old.kernels if old else {})
    return Assembly(old.with_kernels(kernels) if old else new_cubin(kernels), kernels)


def encode_kernels(layouts: Sequence[Layout], originals: Mapping[str, Kernel]) -> list[Assembled]:
    """Encode all the kernels together, so that they share each run of nvdisasm."""
    placed = [each for layout in layouts for each in layout.placed]
    given = [
        _given_word(each, originals.get(layout.source.name)) for layout in layouts for each in layout.placed
    ]
    requests = [
        Request(each.statement.text, each.statement.control, each.offset)
        for each, word in zip(placed, given, strict=True)
        if word is None
    ]
    encoded = iter(Encoder(learned_forms()).encode(requests))
    texts = {each.word: each.text for kernel in originals.values() for each in kernel.instructions}
    unread = list({word for word in given if word is not None and word not in texts})
    texts.update(zip(unread, disassemble_words(unread), strict=True))

    _require_raw_branches_unchanged(layouts, texts)
    words, refused = [], {}
    for each, word in zip(placed, given, strict=True):
        result, text = (next(encoded), each.statement.text) if word is None else (word, texts[word])
        if isinstance(result, Refusal) and SYMBOL.search(text or ""):
            cure = "leave its text as it was listed" if originals else "name its cubin with --into"
            refused[each.statement.line] = f"this names a symbol, which only the linker can fill in: {cure}"
        elif isinstance(result, Refusal):
            refused[each.statement.line] = result.reason
        elif text is None:
            refused[each.statement.line] = "nvdisasm rejects this word: check its bits and its control fields"
        else:
            words.append(_Word(result, text))
    if refused:
        raise _first_of(refused)
    return list(_by_kernel(layouts, iter(words), originals))


def raw_word(statement: Statement) -> int:
    if not (raw := _RAW_WORD.fullmatch(statement.text)):
        raise LineError(
            statement.line, "this is not a word: write `.word 0x` and up to 32 hexadecimal digits"
        )
    return with_control(int(raw[1], 16), statement.control)


def _given_word(placed: Placed, original: Kernel | None) -> int | None:
    """Return the bits of a `.word` or of an unchanged line, or None if the text must be encoded.

    Reusing the compiler's bits preserves NaNs, symbols and forms that the encoder does not know.
    """
    _, control, text, old_offset = placed.statement
    if text.startswith(".word"):
        return raw_word(placed.statement)
    if original is None or old_offset is None or old_offset >= len(original.code):
        return None
    was = original.instructions[old_offset // INSTRUCTION_BYTES]
    if not is_as_listed(text, was) or (was.targets and placed.offset != old_offset):
        return None
    if ".reuse" not in text:
        return with_control(was.word, control)
    # The encoder says why .reuse does not go with yield.
    reuse = control.reuse | control_of(was.word).reuse
    return None if control.yields else with_control(was.word, control._replace(reuse=reuse))


def _require_raw_branches_unchanged(layouts: Sequence[Layout], texts: Mapping[int, str | None]) -> None:
    """A `.word` holds a branch's distance, which becomes wrong if lines come or go in between."""
    for layout in layouts:
        if all(each.statement.old_offset in (None, each.offset) for each in layout.placed):
            continue
        for placed in layout.placed:
            line, _, text, old_offset = placed.statement
            if old_offset is not None and text.startswith(".word"):
                word = raw_word(placed.statement)
                meaning = texts[word] or ""
                # The branch to itself that ends a kernel is right wherever it lies.
                if _NAMES_AN_OFFSET.match(meaning) and not kernel_size(word_bytes(word)):
                    raise LineError(
                        line,
                        f"lines have moved, and this word is a {mnemonic_of(meaning)}, whose target is not "
                        "adjusted: write it as text with a label, or take off its /*OFFSET*/ if it is right",
                    )


def _first_of(refused: Mapping[int, str]) -> LineError:
    (line, reason), *others = refused.items()
    if others:
        named = first_few_counted([str(other) for other, _ in others], _LINES_NAMED)
        reason += f" (also refused: line {named})"
    return LineError(line, reason)


def _by_kernel(
    layouts: Sequence[Layout], words: Iterator[_Word], originals: Mapping[str, Kernel]
) -> Iterator[Assembled]:
    for layout in layouts:
        own = [next(words) for _ in layout.placed]
        code, original = b"".join(word_bytes(each.bits) for each in own), originals.get(layout.source.name)
        yield with_resources(layout, code, [each.text for each in own], original.info() if original else None)
