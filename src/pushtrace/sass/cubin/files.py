"""The kernels in a cubin, or in the cubins of a fat binary, object file, executable or library."""

import functools
import itertools
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, TypeVar

from pushtrace.errors import PushtraceError
from pushtrace.sass.architectures import KNOWN_RANGE, KNOWN_SMS, Targets, listed, parse_targets, sm_of
from pushtrace.sass.cubin.formats import Format, format_of
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.cubin.reader import CODE_PREFIX
from pushtrace.sass.cubin.sections import Warn, cubin_kernels
from pushtrace.sass.tools import ToolError, is_nearly_full, run_tool, scratch_folder
from pushtrace.text.input import over_limit
from pushtrace.text.names import name_matches, short_names

LARGEST_CUBIN = 1 << 30
LARGEST_LIBRARY = 16 << 30
_CUBIN_NAME = re.compile(r"\.(sm_\d+[af]?)\.cubin$", re.MULTILINE)
_SECTION_NAME = re.compile(re.escape(CODE_PREFIX).encode() + rb"([^\0]+)")
_DAMAGE = re.compile(r"Invalid fatbin header|exceeds library bounds")
_MOST_NAMED, _LONGEST_NAME = 5, 60
_MOST_AT_ONCE = 8


class _HasArch(Protocol):
    arch: str


_Code = TypeVar("_Code", bound=_HasArch)


def _read_cubin_file(path: Path) -> bytes:
    if path.stat().st_size > LARGEST_CUBIN:
        raise over_limit(path, LARGEST_CUBIN, "compile fewer kernels into it")
    return path.read_bytes()


def abridged(name: str) -> str:
    return name[:_LONGEST_NAME] + "..." * (len(name) > _LONGEST_NAME)


def names_listed(names: Iterable[str]) -> str:
    """The first few kernels, each by its short name if `--kernel` would take that for no other."""
    every = list(dict.fromkeys(names))
    short = short_names(every)
    there = [
        short[name] if sum(name_matches(each, short[name]) for each in every) == 1 else abridged(name)
        for name in every[:_MOST_NAMED]
    ]
    if len(every) > _MOST_NAMED:
        there.append(f"and {len(every) - _MOST_NAMED:,} more")
    return ", ".join(there)


def no_such_kernel(path: Path, name: str | None, names: Iterable[str]) -> PushtraceError:
    if there := names_listed(names):
        return PushtraceError(f"no kernel of {path} has {name!r} in its name: choose from {there}")
    return PushtraceError(f"{path} holds no kernel: compile a source that has a __global__ function")


def no_such_arch(path: Path, archs: Iterable[str], asked: str | None) -> PushtraceError:
    cure = f"not for {asked}: change --arch" if asked else f"which is not known: use code for {KNOWN_RANGE}"
    return PushtraceError(f"{path} has code for {listed(archs)}, {cure}")


def _cuobjdump(path: Path, *options: str, folder: Path | None = None) -> str:
    try:
        return run_tool("cuobjdump", *options, path.absolute(), folder=folder)
    except ToolError as error:
        if "does not contain device code" in error.messages:
            raise PushtraceError(
                f"{path} holds no GPU code, or is cut short: name the program or library that has the kernels"
            ) from None
        if _DAMAGE.search(error.messages):
            raise PushtraceError(
                f"{path} is cut short or damaged ({error.reason}): copy or compile it again"
            ) from None
        raise


def _archs_to_read(path: Path, targets: Targets, asked: str | None, left_out: Warn) -> Counter[int]:
    """Count the cubins that a fat binary, executable or library has for each chosen architecture."""
    if path.stat().st_size > LARGEST_LIBRARY:
        raise over_limit(path, LARGEST_LIBRARY, "extract its cubins with `cuobjdump -xelf all`, and name one")
    archs = _CUBIN_NAME.findall(_cuobjdump(path, "--list-elf"))
    if not archs:
        raise PushtraceError(
            f"{path} holds PTX at most, and no machine code: compile it with -arch=sm_90, say"
        )
    sms = {sm_of(arch) for arch in archs if targets.include(arch)}
    if not sms:
        raise no_such_arch(path, archs, asked)
    if not asked and (unknown := [arch for arch in archs if sm_of(arch) not in KNOWN_SMS]):
        left_out(
            f"{path} has code for {listed(unknown)} too, which is left out: only {KNOWN_RANGE} are known"
        )
    return Counter(sorted(sm for sm in map(sm_of, archs) if sm in sms))


def _extracted(path: Path, counts: Counter[int]) -> Iterator[tuple[str, bytes]]:
    """Yield each cubin's name and content. One architecture is on disk at a time, since all are large."""
    for sm, count in counts.items():
        with scratch_folder() as folder:
            _cuobjdump(path, "--extract-elf", "all", "--gpu-architecture", f"sm_{sm}", folder=folder)
            # They are numbered, and some releases of cuobjdump add those that would run on this one.
            every = sorted(folder.iterdir(), key=lambda cubin: (len(cubin.name), cubin.name))
            cubins = [each for each in every if re.search(rf"\.sm_{sm}[af]?\.cubin$", each.name)]
            if len(cubins) < count or is_nearly_full(folder):
                raise PushtraceError(
                    f"cuobjdump extracted {len(cubins):,} of the {count:,} cubins for sm_{sm} in {path}: "
                    "copy or compile it again"
                )
            yield from ((each.name, _read_cubin_file(each)) for each in cubins)


def for_arch(
    path: Path, kernels: Iterable[_Code], arch: str | None, name: str | None, names: Iterable[str]
) -> Iterator[_Code]:
    """Yield those of the kernels that are for `arch`. If there is none, raise an error that says why.

    `kernels` are the ones that `name` selects, and `names` those of all that the file holds.
    """
    targets = parse_targets(arch) if arch else Targets()
    other_archs: set[str] = set()
    has_any = False
    for kernel in kernels:
        if targets.include(kernel.arch):
            has_any = True
            yield kernel
        else:
            other_archs.add(kernel.arch)
    if not has_any:
        raise no_such_arch(path, other_archs, arch) if other_archs else no_such_kernel(path, name, names)


def read_kernels(
    path: Path,
    *,
    arch: str | None = None,
    name: str | None = None,
    warn: Warn = lambda _text: None,
    left_out: Warn = lambda _text: None,
    advance: Callable[[float], None] = lambda _fraction: None,
) -> Iterator[Kernel]:
    """Yield the kernels for `arch` whose mangled or demangled names contain `name`. Raise if there is none.

    `left_out` is told of code that is skipped though the user did not exclude it. `warn` gets other warnings.
    """
    targets, wanted = parse_targets(arch) if arch else Targets(), functools.partial(name_matches, text=name)
    kind = format_of(path)
    cubins: Iterable[tuple[str, bytes]]
    if kind is Format.CUBIN:
        count, cubins = 1, [(str(path), _read_cubin_file(path))]
    elif kind is Format.CONTAINER:
        counts = _archs_to_read(path, targets, arch, left_out)
        count, cubins = counts.total(), _extracted(path, counts)
    else:
        raise PushtraceError(f"{path} has no cubin: name one, or a fat binary or library that has one")
    names: list[str] = []

    def named() -> Iterator[Kernel]:
        for number, (origin, image) in enumerate(cubins):
            advance(number / count)
            # Most of a library's cubins can be passed over without parsing them.
            spelled = {each.decode(errors="replace"): None for each in _SECTION_NAME.findall(image)}
            names.extend(spelled)
            if kind is Format.CUBIN or any(map(wanted, spelled)):
                yield from cubin_kernels(image, origin, wanted, warn)

    yield from for_arch(path, named(), arch, name, names)


def only_cubin(path: Path, kernels: Iterable[Kernel], cure: str) -> Kernel:
    """Return the first of the kernels, if they all come from one cubin or from copies of it."""
    others = iter(kernels)
    first = next(others)
    for other in others:
        if other.image != first.image or other.arch != first.arch:
            places = (f"{abridged(each.name)} for {each.arch} in {each.origin}" for each in (first, other))
            raise PushtraceError(f"{path} has several cubins to choose from ({'; '.join(places)}): {cure}")
    return first


def disassembled(kernels: Iterable[Kernel]) -> Iterator[Kernel]:
    """Yield the same kernels, while nvdisasm works ahead on the next few cubins."""
    workers = min(os.cpu_count() or 1, _MOST_AT_ONCE)
    ahead: deque[tuple[Future[object], list[Kernel]]] = deque()

    def oldest() -> list[Kernel]:
        text, batch = ahead.popleft()
        text.result()
        return batch

    with ThreadPoolExecutor(workers) as pool:
        for _, group in itertools.groupby(kernels, lambda kernel: kernel.origin):
            batch = list(group)
            ahead.append((pool.submit(batch[0].lines), batch))
            if len(ahead) > workers:
                yield from oldest()
        while ahead:
            yield from oldest()
