"""The study's kernels, in PTX. Each applies one instruction to operands from memory."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.arithmetic.formats import Floats
from pushtrace.sass.tools import run_tool, scratch_folder
from pushtrace.studies.arithmetic.encoding import storage_bytes

ROWS, COLUMNS, ROW_BYTES = 64, 8, 32
"""A block multiplies one tile: 64 rows of A by 8 columns of B, each of which takes 32 bytes."""
THREADS = 128
CHECKSUM_BLOCK = 1 << 20
"""So many consecutive inputs of a special function share a checksum."""
BLOCKS = (1 << 32) // CHECKSUM_BLOCK
FUNCTIONS = ("ex2", "lg2", "rcp", "rsqrt", "sqrt", "sin", "cos", "tanh")
_HEAD = ".version 8.7\n.target sm_90a\n.address_size 64\n"
_TIME_LIMIT_S = 60


class Variant(NamedTuple):
    """A tensor instruction with its types."""

    instruction: str
    a_type: str
    b_type: str
    accumulator: str

    @property
    def depth(self) -> int:
        """The number of products in each of its dot products: the K of its shape."""
        return ROW_BYTES // storage_bytes(self.a_type)

    @property
    def types(self) -> str:
        """As PTX spells them."""
        return f"{self.accumulator}.{self.a_type}.{self.b_type}"

    @property
    def kernel(self) -> str:
        return "_".join(self).replace(".", "_")


_FP8_PAIRS = [(a, b) for a in ("e4m3", "e5m2") for b in ("e4m3", "e5m2")]
_TYPES = [
    *((each, each, "f32") for each in ("f16", "bf16", "tf32")),
    *((*pair, "f32") for pair in _FP8_PAIRS),
    *((*pair, "f16") for pair in [("f16", "f16"), *_FP8_PAIRS]),
]
VARIANTS = [Variant(instruction, *types) for instruction in ("wgmma", "mma.sync") for types in _TYPES]

# Both instructions give a warp 16 rows of A and C. Lane 4g + t holds words t and t + 4 of A's rows g and
# g + 8, the same words of B's column g, and elements 2t and 2t + 1 of C's rows g and g + 8.
_TILE = """
.visible .entry {name}(.param .u64 a, .param .u64 b, .param .u64 c)
{{
    .reg .b32 thread, tile, lane, g, t, row, index, a<4>, b<2>, d<4>;
    .reg .b64 at, descriptor;
    mov.u32 thread, %tid.x;
    mov.u32 tile, %ctaid.x;
    and.b32 lane, thread, 31;
    shr.u32 g, lane, 2;
    and.b32 t, lane, 3;
    shr.u32 row, thread, 5;
    mad.lo.u32 row, row, 16, g;
    mad.lo.u32 row, tile, 64, row;

    ld.param.u64 at, [a];
    mad.lo.u32 index, row, 8, t;
    mad.wide.u32 at, index, 4, at;
    ld.global.b32 a0, [at];
    ld.global.b32 a1, [at+256];
    ld.global.b32 a2, [at+16];
    ld.global.b32 a3, [at+272];

    ld.param.u64 at, [b];
    mad.lo.u32 index, tile, 8, g;
    mad.lo.u32 index, index, 8, t;
    mad.wide.u32 at, index, 4, at;
    ld.global.b32 b0, [at];
    ld.global.b32 b1, [at+16];

    ld.param.u64 at, [c];
    mad.lo.u32 index, row, 4, t;
    mad.wide.u32 at, index, {pair_bytes}, at;
    ld.global{vector}.b32 {upper}, [at];
    ld.global{vector}.b32 {lower}, [at+{lower_offset}];
{multiply}
    st.global{vector}.b32 [at], {upper};
    st.global{vector}.b32 [at+{lower_offset}], {lower};
    ret;
}}
"""
_MMA = """
    mma.sync.aligned.m16n8k{depth}.row.col.{types}.{accumulator} {d}, {{a0, a1, a2, a3}}, {{b0, b1}}, {d};
"""
# wgmma reads B from shared memory, as two blocks of 8 columns by 16 bytes. Its descriptor holds their
# address and two strides of 128 bytes, all in units of 16 bytes.
_WGMMA = """
    .shared .align 128 .b8 columns[256];
    .reg .pred is_first_warp;
    setp.lt.u32 is_first_warp, thread, 32;
    mov.u32 index, columns;
    cvt.u64.u32 descriptor, index;
    bfe.u64 descriptor, descriptor, 4, 14;
    or.b64 descriptor, descriptor, 0x800080000;
    mad.lo.u32 index, lane, 4, index;
    @is_first_warp st.shared.b32 [index], b0;
    @is_first_warp st.shared.b32 [index+128], b1;
    fence.proxy.async;
    bar.sync 0;
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k{depth}.{types} {d}, {{a0, a1, a2, a3}}, descriptor, {options};
    wgmma.commit_group.sync.aligned;
    wgmma.wait_group.sync.aligned 0;
"""
# The first kernel replaces each value by its result. The second gives each thread block one block of inputs,
# and makes the checksum that `checksum` defines.
_FUNCTION = """
.visible .entry {name}(.param .u64 values)
{{
    .reg .b32 index, thread, x;
    .reg .b64 at;
    mov.u32 index, %ctaid.x;
    mov.u32 thread, %tid.x;
    mad.lo.u32 index, index, {threads}, thread;
    ld.param.u64 at, [values];
    mad.wide.u32 at, index, 4, at;
    ld.global.b32 x, [at];
    {instruction} x, x;
    st.global.b32 [at], x;
    ret;
}}

.visible .entry {name}_checksums(.param .u64 sums)
{{
    .reg .b32 block, place, x, y, weight;
    .reg .b64 at, sum;
    .reg .pred has_more;
    mov.u32 block, %ctaid.x;
    mov.u32 place, %tid.x;
    mov.u64 sum, 0;
next:
    mad.lo.u32 x, block, {block}, place;
    {instruction} y, x;
    mad.lo.u32 weight, place, 2, 1;
    mul.lo.u32 weight, weight, weight;
    mul.lo.u32 weight, weight, {multiplier};
    mad.wide.u32 sum, y, weight, sum;
    add.u32 place, place, {threads};
    setp.lt.u32 has_more, place, {block};
    @has_more bra next;
    ld.param.u64 at, [sums];
    mad.wide.u32 at, block, 8, at;
    red.global.add.u64 [at], sum;
    ret;
}}
"""
_MULTIPLIER = 0x9E3779B1


@functools.cache
def _weights() -> NDArray[np.uint64]:
    odd = np.arange(1, 2 * CHECKSUM_BLOCK, 2, dtype=np.uint32)
    return (odd * odd * np.uint32(_MULTIPLIER)).astype(np.uint64)


def checksum(results: Floats) -> str:
    """Add up at most a block of bit patterns modulo 2^64, each times a scattered, odd 32-bit weight.

    One wrong result always changes the sum. Several cancel with a chance of about 2^-29 at most.
    """
    return f"{np.einsum('i,i', results.ravel().view(np.uint32), _weights()[: results.size]):016x}"


def _tile_ptx(variant: Variant) -> str:
    is_wide = variant.accumulator == "f32"
    multiply = (_WGMMA if variant.instruction == "wgmma" else _MMA).format(
        depth=variant.depth,
        types=variant.types,
        accumulator=variant.accumulator,
        d="{d0, d1, d2, d3}" if is_wide else "{d0, d1}",
        # C is added, neither operand is negated, and B, which only 16-bit types can transpose, is not.
        options="1, 1, 1, 0" if storage_bytes(variant.a_type) == 2 else "1, 1, 1",
    )
    size = storage_bytes(variant.accumulator)
    return _TILE.format(
        name=variant.kernel,
        multiply=multiply,
        pair_bytes=2 * size,
        lower_offset=8 * COLUMNS * size,
        vector=".v2" if is_wide else "",
        upper="{d0, d1}" if is_wide else "d0",
        lower="{d2, d3}" if is_wide else "d1",
    )


def _function_ptx(name: str) -> str:
    instruction = "tanh.approx.f32" if name == "tanh" else f"{name}.approx.ftz.f32"
    return _FUNCTION.format(
        name=name, instruction=instruction, threads=THREADS, block=CHECKSUM_BLOCK, multiplier=_MULTIPLIER
    )


def compile_all() -> bytes:
    """Return a cubin with every kernel."""
    ptx = "".join([_HEAD, *map(_tile_ptx, VARIANTS), *map(_function_ptx, FUNCTIONS)])
    with scratch_folder() as folder:
        (folder / "all.ptx").write_text(ptx)
        run_tool(
            "ptxas", "-arch", "sm_90a", "all.ptx", "-o", "all.cubin", folder=folder, limit_s=_TIME_LIMIT_S
        )
        return (folder / "all.cubin").read_bytes()
