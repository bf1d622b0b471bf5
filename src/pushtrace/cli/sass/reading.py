"""What the sub-verbs that read machine code share: FILE, and the options that select from it."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pushtrace.sass.inputs import read_kernels


def reads_kernels(verb: Callable[..., Any]) -> Callable[..., Any]:
    """The verb gets `kernels`, an iterator."""

    @click.argument("path", metavar="FILE", type=click.Path(path_type=Path))
    @click.option("--kernel", metavar="NAME", help="Only the kernels whose names hold this.")
    @click.option("--arch", metavar="NAME", help="Only the code for this GPU, such as sm_90 or hopper.")
    @functools.wraps(verb)
    def selecting(path: Path, kernel: str | None, arch: str | None, **others: Any) -> Any:
        return verb(kernels=read_kernels(path, arch=arch, name=kernel), **others)

    return selecting
