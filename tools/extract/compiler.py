"""Asking the C compiler for sizes and offsets, which no pattern over the headers could be trusted for."""

import os
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from tools.extract.sources import ExtractionError


def evaluate(expressions: Iterable[str], headers: Sequence[Path], search: Sequence[Path]) -> dict[str, int]:
    """The value of each integer constant expression, after including the headers."""
    wanted = sorted(set(expressions))
    program = [
        "#include <stddef.h>",
        "#include <stdio.h>",
        *(f'#include "{header}"' for header in headers),
        "int main(void) {",
        *(f'printf("%lld\\n", (long long)({expression}));' for expression in wanted),
        "}",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        probe = Path(scratch, "probe")
        command = [os.environ.get("CC", "cc"), "-w", *(f"-I{folder}" for folder in search)]
        built = subprocess.run(
            [*command, "-x", "c", "-", "-o", probe], input="\n".join(program), text=True, capture_output=True
        )
        if built.returncode:
            raise ExtractionError(f"the headers do not compile:\n{built.stderr}")
        printed = subprocess.run([probe], text=True, capture_output=True, check=True).stdout
    return dict(zip(wanted, map(int, printed.split()), strict=True))
