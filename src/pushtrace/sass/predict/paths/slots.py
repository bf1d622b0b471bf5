"""The slots that follow a warp's registers, through which one program serves every block of a launch."""

import numpy as np

from pushtrace.sass.predict.paths.blocks import Block
from pushtrace.sass.semantics.sources import first_registers
from pushtrace.sass.semantics.values import Registers

_FIRST = len(first_registers((1, 1, 1)))
BLOCK, WARP, AWAITED, OUTCOME = range(_FIRST, _FIRST + 4)
"""The `Block`; each row's warp; by warp, the `Await` that it is in; and the result of the last `SYNCS`."""
BLOCK_IDS = {
    name: OUTCOME + 1 + place
    for place, name in enumerate(("SR_CTAID.X", "SR_CTAID.Y", "SR_CTAID.Z", "SR_CgaCtaId"))
}
STACK = OUTCOME + 1 + len(BLOCK_IDS)
"""The first of those that hold spilled registers, one for each word of the stack frame."""
STACK_WORDS = 256


def starting_registers(shape: tuple[int, int, int], block: Block) -> Registers:
    registers = first_registers(shape)
    warps = np.arange(len(registers[-1]))
    return [*registers, block, warps, None, None, *block.index, block.rank, *[None] * STACK_WORDS]
