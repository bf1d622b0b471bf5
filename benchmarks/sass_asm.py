"""How many of a library's sm_90 instructions the assembler reproduces from their text and control fields.

    python -m benchmarks.sass_asm libcusparse.so.12 libcurand.so.10

A folder of cubins counts as one library. Each distinct 128-bit word is disassembled, encoded from that text,
and compared with itself. It counts as often as it occurs. The status is 1 if any is wrong.
"""

import argparse
import itertools
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pushtrace.sass.asm.encoder import Encoder, Refusal, Request
from pushtrace.sass.asm.forms import TABLE, learned_forms
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES, control_of, words_of
from pushtrace.sass.cubin.disassembly import disassemble_words
from pushtrace.sass.cubin.files import read_kernels
from pushtrace.sass.ir.syntax import mnemonic_of

BATCH = 200_000
CAUSES_SHOWN = 12


def request_for(word: int, text: str, offset: int) -> Request:
    """As in a listing, reuse is among the control fields only where the text does not show it."""
    control = control_of(word)
    shows_reuse = text.count(".reuse") == control.reuse.bit_count()
    return Request(text, control._replace(reuse=0) if shows_reuse else control, offset)


def outcomes(words: list[int], encoder: Encoder) -> Iterator[tuple[int, str, str]]:
    """Each word, whether it is exact, refused or wrong, and why."""
    requests = {}
    for index, (word, text) in enumerate(zip(words, disassemble_words(words), strict=True)):
        if text is None:
            yield word, "refused", "nvdisasm rejects the original"
        else:
            requests[word] = request_for(word, text, index * INSTRUCTION_BYTES)
    for (word, request), result in zip(requests.items(), encoder.encode([*requests.values()]), strict=True):
        if isinstance(result, Refusal):
            yield word, "refused", f"{mnemonic_of(request.text)}: {result.reason.partition(': ')[0]}"
        elif result == word:
            yield word, "exact", ""
        else:
            yield word, "wrong", f"{mnemonic_of(request.text)}: by bits {result ^ word:#x}"


def measure(library: Path) -> int:
    counts: Counter[int] = Counter()
    for path in sorted(library.glob("*.cubin")) if library.is_dir() else [library]:
        for kernel in read_kernels(path, arch="sm_90"):
            counts.update(words_of(kernel.code))
    encoder, remaining = Encoder(learned_forms()), iter(counts)
    totals, distinct, causes = Counter(), Counter(), Counter()
    start = sum(os.times()[:4])
    while batch := list(itertools.islice(remaining, BATCH)):
        for word, outcome, cause in outcomes(batch, encoder):
            totals[outcome] += counts[word]
            distinct[outcome] += 1
            if cause:
                causes[outcome, cause] += counts[word]
    seconds = sum(os.times()[:4]) - start

    was_learned = library.name in json.loads(TABLE.read_text())["origin"]["instructions"]
    print(f"{library.name} ({'learned from' if was_learned else 'held out'}), in {seconds:.0f} CPU seconds")
    for name, counted in (("instructions", totals), ("distinct words", distinct)):
        print(
            f"  {counted.total():>10,} {name}: {counted['exact'] / counted.total():.3%} exact, "
            f"{counted['refused']:,} refused, {counted['wrong']:,} wrong"
        )
    worst = sorted(causes.items(), key=lambda item: (item[0][0] != "wrong", -item[1]))
    for (outcome, cause), count in worst[:CAUSES_SHOWN]:
        print(f"  {count:>10,} {outcome}  {cause}")
    return totals["wrong"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("libraries", metavar="LIBRARY", type=Path, nargs="+")
    return int(sum(map(measure, parser.parse_args().libraries)) > 0)


if __name__ == "__main__":
    sys.exit(main())
