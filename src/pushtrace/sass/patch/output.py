"""The file that `sass patch` writes: a copy of its input, a cubin, or a listing."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pushtrace.errors import PushtraceError
from pushtrace.sass.asm.rebuild import rebuilt
from pushtrace.sass.asm.source import ARCHS, parse_listing, read_text
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES, word_bytes
from pushtrace.sass.cubin.disassembly import Line, disassemble_code
from pushtrace.sass.cubin.files import only_cubin
from pushtrace.sass.cubin.formats import LISTING_SUFFIX, Format, format_of
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.patch.apply import Patched
from pushtrace.sass.show.text import listing_lines

CUBIN_SUFFIX = ".cubin"


def _with_words(content: bytes, words: Sequence[tuple[int, int]]) -> bytes:
    result = bytearray(content)
    for start, word in words:
        result[start : start + INSTRUCTION_BYTES] = word_bytes(word)
    return bytes(result)


def _patched_cubin(image: bytes, changed: Sequence[Patched]) -> bytes:
    own = (each for each in changed if each.kernel.image == image)
    return _with_words(image, [((each.kernel.file_offset or 0) + each.offset, each.word) for each in own])


def _patched_copy(path: Path, changed: Sequence[Patched]) -> bytes:
    content = path.read_bytes()
    for image, origin in {each.kernel.image or b"": each.kernel.origin for each in changed}.items():
        if image not in content:
            raise PushtraceError(
                f"{path} holds {origin} compressed, so it cannot be changed there: "
                f"end the output's name with {CUBIN_SUFFIX} to get that cubin"
            )
        content = content.replace(image, _patched_cubin(image, changed))
    return content


def _patched_lines(old: Kernel, code: bytes) -> list[Line]:
    """The text shows reuse, so it is read again wherever that changes."""
    rows = zip(old.lines(), disassemble_code([code], old.arch)[0], strict=True)
    return [was._replace(text=now.text) if ".reuse" in f"{was.text}{now.text}" else was for was, now in rows]


def _patched_kernel(kernel: Kernel, changed: Sequence[Patched]) -> Kernel:
    if not (words := [(each.offset, each.word) for each in changed if each.kernel is kernel]):
        return kernel
    code = _with_words(kernel.code, words)
    return replace(kernel, code=code, lines=functools.cache(lambda: _patched_lines(kernel, code)))


def _require_unmoved(path: Path) -> None:
    """A new listing has new offsets, which `sass asm --into` would take for those of the cubin."""
    if format_of(path) is not Format.LISTING:
        return
    for source in parse_listing(read_text(path)):
        for index, (line, _, _, old_offset) in enumerate(source.statements):
            if old_offset not in (None, index * INSTRUCTION_BYTES):
                raise PushtraceError(
                    f"{path}, line {line}: this line has moved, and a new listing would lose its old offset: "
                    "assemble the listing, and patch that cubin"
                )


def patched_file(path: Path, kernels: Sequence[Kernel], changed: Sequence[Patched], output: Path) -> bytes:
    """Return the content of `output`, whose suffix may ask for a cubin or a listing."""
    wants_cubin = output.suffix == CUBIN_SUFFIX
    if kernels[0].image and output.suffix != LISTING_SUFFIX:
        if not wants_cubin:
            return _patched_copy(path, changed)
        edited = [each.kernel for each in changed] or kernels
        image = only_cubin(path, edited, "choose with --kernel or --arch").image
        return _patched_cubin(image or b"", changed)
    kernels = [_patched_kernel(kernel, changed) for kernel in kernels]
    if wants_cubin:
        return rebuilt(path, kernels, None).cubin
    _require_unmoved(path)
    # Only as words can a listing for another architecture be read again.
    listings = (listing_lines(kernel, with_text=kernel.arch in ARCHS) for kernel in kernels)
    return "".join(f"{line}\n" for lines in listings for line in lines).encode()
