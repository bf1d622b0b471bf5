"""Which framework a process ran, so that advice can use its words, and which kernels are NCCL's."""

import re
from typing import Literal

from pushtrace.trace.reader import ProcessReader

Framework = Literal["pytorch", "jax", "cupy", "cuda"]

_NAMES: dict[Framework, re.Pattern[str]] = {
    "pytorch": re.compile(r"_ZN2at[0-9]|triton_(poi|red|per|tem)_"),
    "jax": re.compile(r"Xla[A-Z]|(loop|input|gemm)_\w*fusion"),
    "cupy": re.compile(r"cupy_"),
}
"""How the names of each framework's own kernels and NVTX ranges begin."""
_COLLECTIVE = re.compile("nccl[A-Za-z]*Kernel")


def is_collective(kernel: str | None) -> bool:
    """Whether it is one of NCCL's kernels, in which a rank waits for the others."""
    return bool(_COLLECTIVE.search(kernel or ""))


def framework_of(process: ProcessReader) -> Framework:
    """It is the one with the most names in the recording, and plain CUDA if none has any."""
    texts = process.whole.texts
    counts = {name: sum(bool(names.match(text)) for text in texts) for name, names in _NAMES.items()}
    commonest = max(counts, key=counts.__getitem__)
    return commonest if counts[commonest] else "cuda"
