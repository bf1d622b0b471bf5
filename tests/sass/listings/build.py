"""The cubins that tests/gpu/test_assembled.py runs. They are committed, so that it needs no nvdisasm.

nvcc -cubin -arch=sm_90 branchy.cu -o branchy.cubin
nvcc -cubin -arch=sm_90 calls.cu -o calls.cubin
nvcc -cubin -arch=sm_90 -DTABLE calls.cu -o calls_table.cubin
nvcc -cubin -arch=sm_90 -rdc=true calls.cu -o calls_unlinked.cubin
ptxas -arch=sm_90a bulk_copy.ptx -o bulk_copy.cubin
python -m tests.sass.listings.build
"""

import re
from pathlib import Path

from pushtrace.sass.asm.assembler import assemble
from pushtrace.sass.cubin.files import read_kernels
from pushtrace.sass.show.text import listing_lines

LISTINGS = Path(__file__).parent
BRANCHY = LISTINGS / "branchy.cubin"
BULK_COPY = LISTINGS / "bulk_copy.cubin"
PLAIN = LISTINGS.parents[1] / "driver/kernels/plain.cubin"


def listing_of(cubin: Path) -> str:
    return "\n".join(line for kernel in read_kernels(cubin) for line in listing_lines(kernel))


def spread(listing: str) -> str:
    """Moves nearly all the code, by NOPs that only lengthen its waits."""
    return re.sub(
        r"(?m)^(?!.*reuse).*\] +(?:@\S+ )?(?:LDC|STG|FADD|BSSY)\b.*$", r"\g<0>\n[s2] NOP ;", listing
    )


def assembled() -> dict[str, bytes]:
    by_hand = "".join((LISTINGS / name).read_text() for name in ("exchange.sass", "chain.sass"))
    return {
        "round_trip.cubin": assemble(listing_of(PLAIN)).cubin,
        "bulk_copy_alone.cubin": assemble(listing_of(BULK_COPY)).cubin,
        "by_hand.cubin": assemble(by_hand).cubin,
        "spread.cubin": assemble(spread(listing_of(BRANCHY)), into=BRANCHY).cubin,
    }


if __name__ == "__main__":
    for name, cubin in assembled().items():
        (LISTINGS / name).write_bytes(cubin)
