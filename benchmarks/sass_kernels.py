"""Whether whole kernels from real libraries go through `sass show`, `sass asm` and `sass check`.

    python -m benchmarks.sass_kernels libcublasLt.so.13 triton/ run/ --sample 100

Name cubins, libraries, recordings, or folders of cubins. Each kernel's listing must give the same code from
its text, the same cubin with `--into`, and without that a cubin that declares the same needs. The last is
counted only where it can be built. The status is 1 if one differs, or if `check` finds anything.
"""

import argparse
import itertools
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pushtrace.errors import PushtraceError
from pushtrace.sass.asm.assembler import assemble
from pushtrace.sass.asm.listed import listed_kernels
from pushtrace.sass.check.report import check_kernels
from pushtrace.sass.check.text import report_lines
from pushtrace.sass.cubin.files import abridged
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.cubin.reader import KernelInfo, read_cubin
from pushtrace.sass.cubin.sections import cubin_kernels
from pushtrace.sass.options import kernels_of
from pushtrace.sass.show.text import listing_lines
from pushtrace.trace.selection import Selection

KERNELS_IN_A_BATCH = 20
"""They share a run of nvdisasm."""


def _every_kernel(path: Path) -> Iterator[Kernel]:
    for file in sorted(path.glob("*.cubin")) or [path]:
        try:
            yield from kernels_of(file, Selection(), "sm_90")
        except PushtraceError as error:
            if "holds no kernel" not in str(error):
                raise


def sampled(path: Path, count: int | None) -> list[Kernel]:
    """Distinct kernels in the order of their checksums, for sm_90a and sm_90 in turn, so that both count."""
    distinct = {zlib.crc32(kernel.code): kernel for kernel in _every_kernel(path)}
    by_arch = (
        [kernel for _, kernel in sorted(distinct.items()) if kernel.arch == arch]
        for arch in ("sm_90a", "sm_90")
    )
    chosen = list(filter(None, itertools.chain.from_iterable(itertools.zip_longest(*by_arch))))[:count]
    kernels = [kernel for kernel in chosen if not kernel.image]
    for image, origin in {kernel.image: kernel.origin for kernel in chosen if kernel.image}.items():
        names = {kernel.name for kernel in chosen if kernel.image == image}
        kernels += cubin_kernels(image, origin, names.__contains__)
    return kernels


def _from_text(listings: dict[Kernel, str]) -> Iterator[str]:
    """Yield why each kernel's text does not give its code."""
    try:
        encoded, _ = listed_kernels("\n".join(listings.values()), "the listing", lambda _name: True)
    except PushtraceError as error:
        if len(listings) == 1:
            yield f"{abridged(next(iter(listings)).name)} is refused: {error}"
        else:
            yield from (reason for pair in listings.items() for reason in _from_text(dict([pair])))
    else:
        pairs = zip(listings, encoded, strict=True)
        yield from (f"{abridged(old.name)} has other code" for old, new in pairs if old.code != new.code)


def _into_cubin(image: bytes, listings: dict[Kernel, str]) -> Iterator[str]:
    """Yield for each kernel of a cubin why their listing does not give that cubin."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(image)
        try:
            cubin = assemble("\n".join(listings.values()), into=Path(file.name)).cubin
            reason = "" if cubin == image else "gives another cubin"
        except PushtraceError as error:
            reason = f"is refused with --into: {error}"
    yield from (f"{abridged(each.name)} of {each.origin} {reason}" for each in listings if reason)


def _needs(info: KernelInfo) -> KernelInfo:
    """Leave out what belongs to the whole cubin, or is compiled into the code."""
    return replace(info, banks={}, shared_alignment=1, code=info.code._replace(alignment=1))


def _is_same_alone(kernel: Kernel) -> bool | None:
    """Return whether a new cubin declares what the old one does, or None if the kernel needs its old one."""
    if not (info := kernel.info()):
        return None
    try:
        cubin = assemble("\n".join(listing_lines(kernel, with_text=False))).cubin
    except PushtraceError as error:
        if "--into" in str(error):
            return None
        raise
    return _needs(read_cubin(cubin).kernels[kernel.name]) == _needs(info)


def measure(path: Path, count: int | None) -> bool:
    kernels = sampled(path, count)
    listings = {kernel: "\n".join(listing_lines(kernel)) for kernel in kernels}
    failures: Counter[str] = Counter()

    def note(kind: str, reasons: Iterator[str]) -> None:
        for reason in reasons:
            failures[kind] += 1
            print(reason, file=sys.stderr, flush=True)

    for start in range(0, len(kernels), KERNELS_IN_A_BATCH):
        note(
            "text", _from_text({each: listings[each] for each in kernels[start : start + KERNELS_IN_A_BATCH]})
        )
    for image, group in itertools.groupby(kernels, lambda kernel: kernel.image):
        if image:
            note("into", _into_cubin(image, {each: listings[each] for each in group}))
    alone = {kernel: is_same for kernel in kernels if (is_same := _is_same_alone(kernel)) is not None}
    note("alone", (f"{abridged(each.name)} declares other needs" for each in alone if not alone[each]))
    report = check_kernels(kernels)
    print(*report_lines(report), sep="\n", file=sys.stderr)
    in_cubins = sum(bool(each.image) for each in kernels)
    cells = (
        len(kernels),
        report.instructions,
        len(kernels) - failures["text"],
        in_cubins - failures["into"],
        len(alone) - failures["alone"],
        len(report.findings),
        report.unanalysed.total(),
    )
    print(f"| {path.name} |", *(f"{each:,} |" for each in cells), flush=True)
    return not failures and not report.findings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--sample", type=int, help="kernels to take from each (default: all)")
    arguments = parser.parse_args()
    print("| code | kernels | instructions | from text | with --into | alone | findings | not analysed |")
    print("| --- " * 8 + "|")
    passed = [measure(path, arguments.sample) for path in arguments.paths]
    return int(not all(passed))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (PushtraceError, OSError) as error:
        sys.exit(str(error))
