"""The kernels of a capsule."""

from collections.abc import Callable
from pathlib import Path

from pushtrace.capsule.folder import open_capsule
from pushtrace.sass.cubin.bare import bare_kernels, code_in
from pushtrace.sass.cubin.files import abridged
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.cubin.sections import Warn

ARCH = "sm_90a"
"""Capsules are frozen on Hopper, and this architecture has all of its instructions."""


def capsule_kernels(
    path: Path, is_wanted: Callable[[str], bool], left_out: Warn
) -> tuple[list[Kernel], list[str]]:
    """Return the wanted kernels, and the names of all."""
    capsule = open_capsule(path)
    named = {each.code: each.name or f"kernel_at_{each.code:x}" for each in capsule.manifest.kernels}
    codes = []
    for address, name in named.items():
        if not is_wanted(name):
            continue
        if code := code_in(capsule.memory_at, address):
            codes.append((name, code))
        else:
            left_out(f"{abridged(name)} is left out: the end of its code cannot be seen")
    return bare_kernels(codes, ARCH, str(path)), list(named.values())
