"""A fair sample of a library, without disassembling the rest."""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pushtrace.sass.cubin.bare import bare_kernels
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES
from pushtrace.sass.cubin.files import read_kernels
from pushtrace.sass.cubin.kernel import Kernel

_LONGEST_KERNEL = 12_000
"""A few huge ones would otherwise use up the sample."""
_KERNELS_IN_A_BATCH = 100


def sampled_kernels(path: Path, instructions: int) -> Iterator[Kernel]:
    """Distinct sm_90 kernels from each cubin in turn, the same on every run."""
    by_cubin: dict[str, set[bytes]] = defaultdict(set)
    for kernel in read_kernels(path, arch="sm_90"):
        if len(kernel.code) <= _LONGEST_KERNEL * INSTRUCTION_BYTES:
            by_cubin[kernel.origin].add(kernel.code)
    shuffled = [sorted(codes, key=zlib.crc32) for codes in by_cubin.values()]
    shuffled.sort(key=lambda codes: zlib.crc32(codes[0]))
    in_turn = dict.fromkeys(code for codes in itertools.zip_longest(*shuffled) for code in codes if code)
    chosen: list[tuple[str, bytes]] = []
    for code in in_turn:
        if instructions <= 0:
            break
        chosen.append((f"sample {len(chosen)}", code))
        instructions -= len(code) // INSTRUCTION_BYTES
    for start in range(0, len(chosen), _KERNELS_IN_A_BATCH):
        yield from bare_kernels(chosen[start : start + _KERNELS_IN_A_BATCH], "sm_90a", path.name)
