"""Methods as text for people, and as JSON."""

import functools
from collections.abc import Iterable, Iterator

from pushtrace.hw.classes import Kind, MethodSpec, class_name, is_kind, methods_of
from pushtrace.hw.fields import UNKNOWN_BITS, Field, covered_bits
from pushtrace.hw.inline import INLINE_QMD_DATA, last_word
from pushtrace.hw.methods import NOT_A_METHOD, Method
from pushtrace.hw.packets import WORD, words_of
from pushtrace.hw.qmd import LARGE_SIZE, Qmd, layout_of

_ENGINES = {Kind.HOST: "host", Kind.COMPUTE: "compute", Kind.COPY: "copy", Kind.INLINE_TO_MEMORY: "inline"}
_NAME_WIDTH = 34
SHOWN_BYTES = 4 * WORD
_WORD_BITS = 32
_FULL_WORD = 0xFFFF_FFFF
_LARGEST_DECIMAL = 0xFFFF
_ADDRESS_WORDS = ("ADDR", "POINTER", "OFFSET", "UPPER", "LOWER", "MASK", "NVCLASS", "UNKNOWN")

_QMD_INDENT = " " * 6
_QMD_LINE_WIDTH = 100
QMD_PART = 32
"""A QMD is shown, and cached, in parts of this many bytes: launches differ in only a few of them."""
_MOST_CACHED = 1 << 15

_line_cache: dict[Method, str] = {}


def method_json(method: Method) -> dict[str, object]:
    document: dict[str, object] = {
        "subchannel": method.subchannel,
        "offset": method.offset,
        "name": method.name,
        "values": list(method.values),
        "fields": method.fields,
        "class": method.class_number,
    }
    if qmd := method.qmd:
        document["qmd"] = {
            "version": qmd.version,
            "runs_kernel": qmd.runs_kernel,
            "grid": list(qmd.grid),
            "block": list(qmd.block),
            "cluster": list(qmd.cluster),
            "fields": qmd.nonzero_fields,
        }
    return document


def method_lines(methods: Iterable[Method], indent: str = "") -> Iterator[str]:
    """One line for each method: subchannel, engine, offset, name, value and fields. QMDs follow theirs."""
    lines = _lines(methods)
    return (indent + line for line in lines) if indent else lines


def _lines(methods: Iterable[Method]) -> Iterator[str]:
    qmd_words: list[Method] = []
    for method in methods:
        if qmd_words and (method.offset != qmd_words[-1].offset + WORD or not _is_qmd_word(method)):
            yield from _inline_qmd_lines(qmd_words)
            qmd_words = []
        subchannel, offset, name, class_number, data, qmd = method
        is_short = len(data) <= SHOWN_BYTES
        if is_short and not qmd and (line := _line_cache.get(method)):
            yield line
        elif _is_qmd_word(method):
            qmd_words.append(method)
        elif offset == NOT_A_METHOD:
            yield _control_line(method)
        else:
            label, spec = label_of(subchannel, offset, name, class_number)
            if spec and len(data) > WORD:
                yield from (label + described(spec, word) for word in words_of(data))
            else:
                line = label + (described(spec, last_word(data)) if spec else _run(data))
                if is_short and not qmd:
                    if len(_line_cache) >= _MOST_CACHED:
                        _line_cache.clear()
                    _line_cache[method] = line
                yield line
            if qmd:
                yield from _qmd_lines(qmd)
    if qmd_words:
        yield from _inline_qmd_lines(qmd_words)


def _is_qmd_word(method: Method) -> bool:
    return method.name is not None and method.name.startswith(INLINE_QMD_DATA)


def _inline_qmd_lines(words: list[Method]) -> Iterator[str]:
    """Consecutive elements of LOAD_INLINE_QMD_DATA fold into one line, like other inline data."""
    first, last = words[0], words[-1]
    name = (
        first.name if first is last else f"{str(first.name)[:-1]}..{str(last.name)[len(INLINE_QMD_DATA) :]}"
    )
    label = label_of(first.subchannel, first.offset, name, first.class_number)[0]
    yield label + _run(b"".join(word.data for word in words))
    for word in words:
        if word.qmd:
            yield from _qmd_lines(word.qmd)


@functools.lru_cache(maxsize=4096)
def label_of(
    subchannel: int, offset: int, name: str | None, number: int | None
) -> tuple[str, MethodSpec | None]:
    """The start of a method's line, and its fields if they say more than the word itself does."""
    engine = next((text for kind, text in _ENGINES.items() if is_kind(number, kind)), None)
    engine = engine or ("unbound" if number is None else f"{number:#06x}")
    spec = methods_of(number).get(offset)
    if spec and _is_plain_number(spec, _FULL_WORD):
        spec = None
    return f"{subchannel} {engine:7} {offset:04x} {name or '(unknown)':{_NAME_WIDTH}} ", spec


def _control_line(method: Method) -> str:
    label = f"- control      {method.name or '(reserved header)':{_NAME_WIDTH}} "
    return "  ".join([label + _run(method.data), *(_pair(*item) for item in method.fields.items())])


def _is_plain_number(spec: MethodSpec, word: int) -> bool:
    """Whether the only field would just repeat the word."""
    fields = spec.fields
    return len(fields) == 1 and not fields[0].low and not fields[0].enums and word <= fields[0].mask


def described(spec: MethodSpec, word: int) -> str:
    if _is_plain_number(spec, word):
        return f"{word:08x}"
    fields = spec.decode(word)
    if spec.name == "SET_OBJECT":
        fields["NVCLASS"] = class_name(int(fields["NVCLASS"])) or fields["NVCLASS"]
    return f"{word:08x}  {' '.join([_pair(name, value) for name, value in fields.items()])}".rstrip()


def _run(data: bytes) -> str:
    if len(data) == WORD:
        return data[::-1].hex()
    return folded(data[:SHOWN_BYTES], len(data))


def folded(start: bytes, size: int) -> str:
    shown = " ".join(reversed(start[::-1].hex(" ", WORD).split()))
    return f"{shown}{' ...' if size > len(start) else ''}  ({size:,} B)"


@functools.cache
def _is_address(name: str) -> bool:
    return any(part in name for part in _ADDRESS_WORDS)


def _pair(name: str, value: int | str) -> str:
    if isinstance(value, int) and value and (value > _LARGEST_DECIMAL or _is_address(name)):
        return f"{name}={value:#x}"
    return f"{name}={value}"


def _qmd_lines(qmd: Qmd) -> list[str]:
    version, data = qmd.version, qmd.data
    lines = [qmd_title(qmd)]
    for start in range(0, len(data), QMD_PART):
        lines += qmd_part(version, start, data[start : start + QMD_PART])
    return lines


def qmd_title(qmd: Qmd) -> str:
    return _title(qmd.version, int.from_bytes(qmd.data, "little") & _shape_bits(qmd.version))


@functools.cache
def _shape_bits(version: str) -> int:
    """The bits that a QMD's title depends on."""
    parts = ("QMD_TYPE", "IS_QUEUE", "GRID_", "CTA_RASTER_", "CTA_THREAD_DIMENSION", "GPC_CGA_")
    fields = layout_of(version).fields.values()
    return covered_bits(field for field in fields if any(part in field.name for part in parts))


@functools.lru_cache(maxsize=4096)
def _title(version: str, shape: int) -> str:
    qmd = Qmd(version, shape.to_bytes(LARGE_SIZE, "little"))
    title = f"    QMD {version} {qmd.type}: "
    if not qmd.runs_kernel:
        return title + ("a queue" if qmd.type == "QUEUE" else "runs no kernel")
    title += f"grid {qmd.grid}, block {qmd.block}"
    return title if qmd.cluster == (1, 1, 1) else f"{title}, cluster {qmd.cluster}"


@functools.cache
def _fields_by_word(version: str) -> list[tuple[list[Field], int]]:
    """The fields of each word, numbered from its first bit, and the bits that they cover."""
    words: list[list[Field]] = [[] for _ in range(LARGE_SIZE // WORD)]
    for field in layout_of(version).fields.values():
        words[field.low // _WORD_BITS].append(field._replace(low=field.low % _WORD_BITS))
    return [(fields, covered_bits(fields)) for fields in words]


@functools.lru_cache(maxsize=_MOST_CACHED)
def _qmd_word(version: str, index: int, word: int) -> tuple[list[str], list[str]]:
    """Its non-zero fields, and its unknown bits. A part that is new is mostly made of words that are not."""
    fields, covered = _fields_by_word(version)[index]
    pairs = [
        _pair(name, enums.get(number, number))
        for name, low, mask, enums in fields
        if (number := word >> low & mask)
    ]
    return pairs, [_pair(f"{UNKNOWN_BITS}({index})", word & ~covered)] if word & ~covered else []


@functools.lru_cache(maxsize=_MOST_CACHED)
def qmd_part(version: str, start: int, data: bytes) -> tuple[str, ...]:
    pairs: list[str] = []
    unknown: list[str] = []
    for index, word in enumerate(words_of(data), start // WORD):
        if word:
            named, unnamed = _qmd_word(version, index, word)
            pairs += named
            unknown += unnamed
    lines, line = [], ""
    for pair in pairs + unknown:
        if line and len(line) + len(pair) < _QMD_LINE_WIDTH:
            line = f"{line} {pair}"
        else:
            lines.append(line)
            line = _QMD_INDENT + pair
    return (*lines, line)[1:]
