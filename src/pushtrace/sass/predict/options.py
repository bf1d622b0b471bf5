"""What the options of `sass predict` say about a launch."""

import math
import re
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pushtrace.errors import PushtraceError
from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.ir.syntax import opcode_of
from pushtrace.sass.predict.paths.launch import MOST_THREADS, Launch, Sizes, most_threads
from pushtrace.sass.predict.recorded_launch import RecordedLaunch
from pushtrace.text.units import counted

_WARPGROUP_THREADS, _LARGEST_CLUSTER = 128, 16
_DEEPEST_BLOCK = 64
_LARGEST_GRID = (1 << 31) - 1, 0xFFFF, 0xFFFF
_OFFSET = r"0[xX][0-9a-fA-F]{1,8}"
_OFFSETS = re.compile(rf"({_OFFSET})-({_OFFSET})")
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|[0-9]{1,40})")
_OUTCOMES = {"taken": True, "not-taken": False}
_FLOAT_FORMATS = {2: "<e", 4: "<f", 8: "<d"}
_ENDLESS = 1 << 64


def _offset(text: str) -> int:
    if not re.fullmatch(_OFFSET, text):
        raise PushtraceError(f"{text!r} is not an offset: write it in hexadecimal, such as 0x1a0")
    if (offset := int(text, 16)) % INSTRUCTION_BYTES:
        raise PushtraceError(f"no instruction begins at {text}: give a multiple of {INSTRUCTION_BYTES:#x}")
    return offset


def _sizes(text: str, of: str) -> Sizes:
    if not re.fullmatch(r"[0-9]{1,10}(?:[,x×][0-9]{1,10}){0,2}", text):
        raise PushtraceError(f"{text!r} is not a {of}: write X, X,Y or X,Y,Z")
    return _as_sizes(map(int, re.split("[,x×]", text)))


def parse_grid(text: str) -> Sizes:
    grid = _sizes(text, "grid")
    if not all(1 <= size <= most for size, most in zip(grid, _LARGEST_GRID, strict=True)):
        largest = ",".join(map(str, _LARGEST_GRID))
        raise PushtraceError(f"no grid is {text}: give one from 1,1,1 to {largest}")
    return grid


def parse_cluster(text: str) -> Sizes:
    cluster = _sizes(text, "cluster")
    if not 1 <= math.prod(cluster) <= _LARGEST_CLUSTER:
        raise PushtraceError(f"no cluster is {text}: give 1 to {_LARGEST_CLUSTER} blocks in all")
    return cluster


def parse_block(text: str) -> Sizes:
    block = _sizes(text, "block")
    if not 1 <= math.prod(block) <= MOST_THREADS or block[2] > _DEEPEST_BLOCK:
        raise PushtraceError(
            f"no block is {text}: give 1 to {MOST_THREADS} threads in all, with Z at most {_DEEPEST_BLOCK}"
        )
    return block


def _as_sizes(sizes: Iterable[int]) -> Sizes:
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z


def parse_loop(text: str) -> tuple[int | None, int]:
    offset, equals, count = text.rpartition("=")
    if not re.fullmatch(r"[0-9]{1,12}", count) or not int(count):
        raise PushtraceError(f"{text!r} is not a loop's count: write N or OFFSET=N, with N from 1")
    return _offset(offset) if equals else None, int(count)


def parse_branch(text: str) -> tuple[int, bool]:
    offset, equals, outcome = text.partition("=")
    if not equals or outcome not in _OUTCOMES:
        raise PushtraceError(f"{text!r} is not a branch's outcome: write OFFSET=taken or OFFSET=not-taken")
    return _offset(offset), _OUTCOMES[outcome]


def parse_argument(text: str) -> tuple[int, int | float]:
    index, _, value = text.partition("=")
    try:
        if not re.fullmatch(r"[0-9]{1,4}", index):
            raise ValueError
        if _INTEGER.fullmatch(value):
            return int(index), int(value, 16 if "x" in value.lower() else 10)
        return int(index), float(value)
    except ValueError:
        raise PushtraceError(
            f"{text!r} is not an argument: write INDEX=VALUE, such as 0=0x1000, 2=-1 or 3=0.5"
        ) from None


def parse_offsets(text: str) -> tuple[int, int]:
    if not (match := _OFFSETS.fullmatch(text)):
        raise PushtraceError(f"{text!r} is not a range of offsets: write it as in 0x60-0xe0")
    first, last = map(_offset, match.groups())
    if last < first:
        raise PushtraceError(f"{text} ends before it begins: put the lower offset first")
    return first, last


def parse_cycles(text: str) -> range:
    if not (match := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})?", text.replace(",", ""))):
        raise PushtraceError(f"{text!r} is not a window of cycles: write A-B, or A-")
    if not (cycles := range(int(match[1]), int(match[2]) + 1 if match[2] else _ENDLESS)):
        raise PushtraceError(f"{text} ends before it begins: put the earlier cycle first")
    return cycles


def _bits(index: int, value: int | float, kernel: Kernel) -> int:
    """`follow` refuses an integer that does not fit, and a parameter that is not there."""
    if isinstance(value, int):
        return value
    info = kernel.info()
    if info is None or index >= len(info.parameters):
        return 0
    size = info.parameters[index].size
    try:
        return int.from_bytes(struct.pack(_FLOAT_FORMATS[size], value), "little")
    except (KeyError, OverflowError):
        raise PushtraceError(
            f"{value} does not fit parameter {index}, of {counted(size, 'byte')}: give its bits, as 0x..."
        ) from None


@dataclass(frozen=True)
class LaunchOptions:
    block: Sizes | None
    loops: Mapping[int | None, int]
    """Under None is the count for every loop that has no other."""
    branches: Mapping[int, bool]
    arguments: Mapping[int, int | float]
    span: tuple[int, int] | None
    grid: Sizes | None = None
    cluster: Sizes | None = None

    @property
    def options_for_one_kernel(self) -> list[str]:
        """The names of the given options that would mean something else in another kernel."""
        options = {
            "--loop OFFSET=N": self.loops.keys() - {None},
            "--branch": self.branches,
            "--arg": self.arguments,
            "--offsets": self.span,
        }
        return [name for name, value in options.items() if value]

    @property
    def changes_launch(self) -> bool:
        """Whether what is predicted differs from a recorded launch, or is only a part of it."""
        return bool(self.block or self.grid or self.cluster or self.span)

    def launch(self, kernel: Kernel, recorded: RecordedLaunch | None = None) -> Launch:
        cluster = self.cluster or (
            recorded.cluster if recorded and not self.grid else _default_cluster(kernel)
        )
        return Launch(
            block=self.block or (recorded.block if recorded else _default_block(kernel)[0]),
            arguments={index: _bits(index, value, kernel) for index, value in self.arguments.items()},
            loops={offset: count for offset, count in self.loops.items() if offset is not None},
            default_loops=self.loops.get(None),
            branches=self.branches,
            span=self.span,
            grid=self.grid or (recorded.grid if recorded else cluster),
            cluster=cluster,
            recorded_arguments=recorded.arguments if recorded else b"",
            shared_bytes=recorded.shared_bytes if recorded else None,
        )

    def assumptions(self, kernel: Kernel, recorded: RecordedLaunch | None) -> list[str]:
        if recorded:
            return [f"The block is the first, and what no option gives is from {recorded.description}."]
        return [] if self.block else [f"The block is {_default_block(kernel)[1]}."]


def _default_cluster(kernel: Kernel) -> Sizes:
    info = kernel.info()
    return _as_sizes(info.cluster) if info and info.cluster else Launch.cluster


def _default_block(kernel: Kernel) -> tuple[Sizes, str]:
    info, most = kernel.info(), most_threads(kernel)
    if info and info.block:
        return _as_sizes(info.block), "the one that the kernel was compiled for"
    opcodes = {opcode_of(each.text or "") for each in kernel.instructions}
    if "USETMAXREG" in opcodes and most < MOST_THREADS:
        return (most, 1, 1), "the largest allowed, since its warps have roles: --warps gives another"
    if "WARPGROUP" in opcodes:
        return (min(_WARPGROUP_THREADS, most), 1, 1), "one warpgroup: --warps or --block gives another"
    return (min(WARP_SIZE, most), 1, 1), "one warp: --warps or --block gives another"
