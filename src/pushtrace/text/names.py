"""Demangling kernels' C++ names, and shortening them to what tells them apart."""

import ctypes
import functools
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pushtrace.text.phrases import shortened
from pushtrace.text.terminal import printable

_CXX_RUNTIME = "libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6"
"""NumPy needs it too, so it is there wherever pushtrace runs."""
_LONGEST_NAME = 8192
"""The demangler recurses on its input, and a name in a file is not to be trusted."""
_LONGEST_FOR_GCC = 1024
_LONGEST_VAGUE_NAME = 10
"""A name like `kernel` says nothing without its namespace."""
_SHORTEST_HEAD = 12
_LONGEST_SHORT_WORD = 20
_NAMESPACE = re.compile(r"\b\w+::")
_PIECE = re.compile(r"[^\W_]+")
_NUMBER = re.compile(r" #\d+$")
_TOKEN = re.compile(r"[<>()]|[#-]?\w+(?:::\w+)*")
_MANGLED_TOKEN = re.compile(r"(?P<length>\d{1,4})|L[a-z](?P<number>\d+)E|[ST][\dA-Z]*_|.")
_SCALAR = re.compile(
    r"bool|char|short|int|long|float|double|(un)?signed|complex|Half|BFloat16|Float8\w*|__half\w*"
    r"|__nv_\w+|(half|bfloat16|tfloat32)_t"
)
_UNINFORMATIVE = re.compile(
    r"[#-]?\d\w*|true|false|void|const|lambda|operator|array|tuple|gpu_kernel_impl\w*|func_wrapper_t|ReduceOp"
    r"|\w*naryFunctor|\w+Op\w*Functor|TensorList\w*|OpaqueType|cublasGemv\w+"
)
"""Template arguments that do not say what a kernel computes: constants, and the libraries' wrappers."""


@functools.cache
def _runtime() -> ctypes.CDLL:
    runtime = ctypes.CDLL(_CXX_RUNTIME)
    runtime.__cxa_demangle.restype = ctypes.POINTER(ctypes.c_char)
    return runtime


@functools.cache
def _process() -> ctypes.CDLL:
    """Its `free` is the one that matches, also where an allocator such as jemalloc is preloaded."""
    return ctypes.CDLL(None)


@functools.lru_cache(maxsize=8192)
def demangle(name: str) -> str:
    """The name as C++ source spells it, or the name itself if it is not a mangled one."""
    if not name.startswith("_Z") or len(name) > _LONGEST_NAME:
        return name
    if not (readable := _runtime().__cxa_demangle(name.encode(), None, None, None)):
        return name
    text = ctypes.string_at(readable).decode(errors="backslashreplace")
    _process().free(readable)
    return text


class _Parts(NamedTuple):
    function: str
    subject: str
    """The template argument that says what the kernel computes, like `MulFunctor<float>`, if there is one."""
    words: Sequence[str]
    """Those of its template arguments, its parameters and its namespaces."""


def _parts_of_mangled(name: str) -> _Parts:
    """For a name that is too long to demangle, as many of CUTLASS's are. Its identifiers still serve."""
    function, words, position, is_in_arguments = name, [], len("_Z"), False
    while token := _MANGLED_TOKEN.match(name, position):
        position = token.end() + int(token["length"] or 0)
        word = name[token.end() : position] or token["number"]
        is_in_arguments |= token[0] == "I"
        if word and is_in_arguments:
            words.append(word)
        elif word:
            function = word
    return _Parts(function, next((word for word in words if word[0].isupper()), ""), words)


@functools.lru_cache(maxsize=8192)
def _parts(name: str) -> _Parts:
    if (text := demangle(name)) == name:
        is_too_long = name.startswith("_Z") and len(name) > _LONGEST_FOR_GCC
        return _parts_of_mangled(name[:_LONGEST_NAME]) if is_too_long else _Parts(name, "", ())
    function, subject, angles, parentheses, has_parameters = "", "", 0, 0, False
    words: list[str] = []
    tokens = [*_TOKEN.findall(text.replace("(anonymous namespace)::", "")), "", ""]
    for index, token in enumerate(tokens[:-2]):
        angles += (token == "<") - (token == ">")
        parentheses += (token == "(") - (token == ")")
        has_parameters |= token == "(" and not angles
        if token in "<>()":
            continue
        if not (angles or has_parameters):
            # What came before was the return type, or the class.
            function, subject, words = token, "", []
            continue
        words.append(word := _NAMESPACE.sub("", token))
        if not (subject or parentheses or _SCALAR.fullmatch(word) or _UNINFORMATIVE.fullmatch(word)):
            first = _NAMESPACE.sub("", tokens[index + 2])
            is_typed = tokens[index + 1] == "<" and _SCALAR.fullmatch(first) and first != "unsigned"
            subject = f"{word}<{first}>" if is_typed else word
    scopes = function.split("::")
    is_vague = not subject and len(scopes[-1]) <= _LONGEST_VAGUE_NAME
    return _Parts("::".join(scopes[-1 - is_vague :]) or name, subject, words + scopes[:-1])


def _grouped(keys: Mapping[str, str]) -> Iterable[list[str]]:
    groups = defaultdict(list)
    for name, key in keys.items():
        groups[key].append(name)
    return groups.values()


def _cost(words: Sequence[str]) -> tuple[bool, bool, bool]:
    """Data types tell kernels apart best, then short names, then numbers, and then long names."""
    return (
        not all(map(_SCALAR.fullmatch, words)),
        max(map(len, words)) > _LONGEST_SHORT_WORD,
        not all(word[:1].isidentifier() for word in words),
    )


def _differences(words: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """For each name, a few of its words that tell it from the others."""
    found: dict[str, list[str]] = {name: [] for name in words}
    pending = [list(words)]
    while pending:
        names = pending.pop()
        columns = itertools.zip_longest(*(words[name] for name in names), fillvalue="")
        differing = [column for column in columns if len(set(column)) > 1] if len(names) > 1 else []
        if differing:
            chosen = dict(zip(names, min(differing, key=_cost), strict=True))
            for name, word in chosen.items():
                found[name] += [word] * bool(word)
            pending += _grouped(chosen)
    return found


def _cut(head: str, tail: str, width: int) -> str:
    """The head is cut before the tail is."""
    if len(head + tail) > width and len(head) > _SHORTEST_HEAD + len("..."):
        head = head[: max(width - len(tail) - len("..."), _SHORTEST_HEAD)] + "..."
    return shortened(head + tail, width)


def short_names(names: Iterable[str], width: int = 60) -> dict[str, str]:
    """A short name for each kernel: safe to print, at most `width` long, and unlike that of any other.

    It is the function, the template argument that says what it computes, and then whatever else tells it
    from the others. Those that still look alike are numbered. `width` must be at least 20.
    """
    parts = {name: _parts(name) for name in sorted(set(names))}
    heads = {name: printable(each.function) for name, each in parts.items()}
    tails = {}
    for alike in _grouped({name: f"{each.function}<{each.subject}" for name, each in parts.items()}):
        for name, words in _differences({name: parts[name].words for name in alike}).items():
            arguments = ", ".join(filter(None, [parts[name].subject, *words]))
            tails[name] = f"<{arguments}>" if arguments else ""
    short = {name: _cut(heads[name], tails[name], width) for name in parts}
    # Generated names, like cuDNN's, are long and differ only in a few of their words.
    cut = {name: text[: width // 2] for name, text in short.items() if text.endswith("...")}
    for alike in _grouped(cut):
        if len({short[name] for name in alike}) < len(alike):
            pieces = {name: _PIECE.findall(heads[name] + tails[name]) for name in alike}
            for name, words in _differences(pieces).items():
                short[name] = _cut(heads[name] + tails[name], "_".join(words), width)
    taken = set(short.values())
    for alike in _grouped(short):
        numbered = (_cut(short[alike[0]], f" #{number}", width) for number in itertools.count(2))
        for name in alike[1:]:
            short[name] = next(text for text in numbered if text not in taken)
            taken.add(short[name])
    return short


def short_name(kernel: str | None) -> str:
    """For a kernel that is named alone."""
    return short_names([kernel])[kernel] if kernel else "an unnamed kernel"


def _could_be_short_name(name: str, text: str) -> bool:
    """Whether `short_names` could give the kernel this text, at some width and beside some others."""
    function, subject, words = _parts(name)
    start = f"{function}<{subject}"
    head, cut, tail = _NUMBER.sub("", text).partition("...")
    if tail.startswith("<") and function.startswith(head):
        head, cut, tail = (function + tail).partition("...")
    if cut:
        pieces = _PIECE.findall(tail)[: -1 if tail.endswith("...") else None]
        is_same_start = start.startswith(head) or head.startswith(start)
        return is_same_start and set(pieces) <= set(_PIECE.findall(" ".join([start, *words])))
    if head.startswith(start) and head.endswith(">"):
        return set(head[len(start) : -1].split(", ")) <= {"", *words}
    return head == function


def name_matches(name: str, text: str | None) -> bool:
    """Whether `--kernel TEXT` selects the kernel: by a part of its name, mangled or not, or a short name."""
    return not text or text in name or text in demangle(name) or _could_be_short_name(name, text)
