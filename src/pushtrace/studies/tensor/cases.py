"""One small PTX kernel for each tensor instruction and precision. The forms are those of NVIDIA's PTX ISA."""

from collections.abc import Iterator
from typing import NamedTuple

PTX_VERSION = "8.7"
"""Of CUDA 12.8, the first to know sm_120a."""
_REGISTER_STRIDE = 8


class Registers(NamedTuple):
    name: str
    type: str
    length: int = 1

    @property
    def names(self) -> list[str]:
        return [f"{self.name}{index}" for index in range(self.length)]

    def __str__(self) -> str:
        return "{" + ", ".join(self.names) + "}"


class Case(NamedTuple):
    family: str
    precision: str
    instruction: str
    operands: str
    inputs: tuple[Registers, ...]
    accumulator: Registers | None = None
    before: str = ""
    after: str = ""

    def ptx(self, arch: str) -> str:
        """Every operand comes from memory and the result goes there, so that nothing is folded away."""
        results = [self.accumulator] if self.accumulator else []
        body = [
            *(f".reg .{each.type} {each.name}<{each.length}>;" for each in (*self.inputs, *results)),
            ".reg .b64 base;",
            ".reg .pred adds;",
            "ld.param.u64 base, [data];",
            "setp.ne.u64 adds, base, 0;",
            *(f"ld.global.{kind} {name}, {place};" for kind, name, place in _places(*results, *self.inputs)),
            self.before,
            f"{self.instruction} {self.operands};",
            self.after,
            *(f"st.global.{kind} {place}, {name};" for kind, name, place in _places(*results)),
            "ret;",
        ]
        return kernel_ptx(arch, "".join(f"    {line}\n" for line in body if line))


def kernel_ptx(arch: str, body: str) -> str:
    head = f".version {PTX_VERSION}\n.target {arch}\n.address_size 64\n"
    return f"{head}.visible .entry multiply(.param .u64 data)\n{{\n{body}}}\n"


def _places(*groups: Registers) -> Iterator[tuple[str, str, str]]:
    every = [(group.type, name) for group in groups for name in group.names]
    for index, (kind, name) in enumerate(every):
        yield kind, name, f"[base+{index * _REGISTER_STRIDE}]"


_FLOATS, _INTEGERS = Registers("d", "f32", 4), Registers("d", "s32", 4)


def _mma(precision: str, suffix: str, d: Registers = _FLOATS, a_length: int = 4, b_length: int = 2) -> Case:
    kind = "f64" if d.type == "f64" else "b32"
    a, b, scales = (
        Registers("a", kind, a_length),
        Registers("b", kind, b_length),
        Registers("scale", "b32", 2),
    )
    instruction, operands = f"mma.sync.aligned.{suffix}", f"{d}, {a}, {b}, {d}"
    if "block_scale" not in suffix:
        return Case("mma.sync", precision, instruction, operands, (a, b), d)
    operands += ", scale0, {0, 0}, scale1, {0, 0}"
    return Case("mma.sync", precision, instruction, operands, (a, b, scales), d)


def _wgmma(precision: str, suffix: str, options: str = "", d: Registers = _FLOATS) -> Case:
    return Case(
        "wgmma",
        precision,
        f"wgmma.mma_async.sync.aligned.{suffix}",
        f"{d}, matrix0, matrix1, adds{options}",
        (Registers("matrix", "b64", 2),),
        d,
        "wgmma.fence.sync.aligned;",
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
    )


def _tcgen05(precision: str, kind: str) -> Case:
    scales = ", [tensor1], [tensor2]" if "block_scale" in kind else ""
    return Case(
        "tcgen05.mma",
        precision,
        f"tcgen05.mma.cta_group::1.kind::{kind}",
        f"[tensor0], matrix0, matrix1, shape0{scales}, adds",
        (Registers("tensor", "b32", 3), Registers("matrix", "b64", 2), Registers("shape", "b32")),
    )


_NEITHER_NEGATED = ", 1, 1"
_NOR_TRANSPOSED = f"{_NEITHER_NEGATED}, 0, 0"
_HALVES = Registers("d", "b32", 2)

CASES = (
    _mma("f64", "m8n8k4.row.col.f64.f64.f64.f64", Registers("d", "f64", 2), 1, 1),
    _mma("f64, m16n8k16", "m16n8k16.row.col.f64.f64.f64.f64", Registers("d", "f64", 4), 8, 4),
    _mma("tf32", "m16n8k8.row.col.f32.tf32.tf32.f32"),
    _mma("f16", "m16n8k16.row.col.f32.f16.f16.f32"),
    _mma("f16, into f16", "m16n8k16.row.col.f16.f16.f16.f16", _HALVES),
    _mma("bf16", "m16n8k16.row.col.f32.bf16.bf16.f32"),
    *(_mma(each, f"m16n8k32.row.col.f32.{each}.{each}.f32") for each in ("e4m3", "e5m2")),
    *(
        _mma(each, f"m16n8k32.row.col.kind::f8f6f4.f32.{each}.{each}.f32")
        for each in ("e3m2", "e2m3", "e2m1")
    ),
    _mma("mxf8", "m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e4m3.f32.ue8m0"),
    _mma("mxf4", "m16n8k64.row.col.kind::mxf4.block_scale.scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0"),
    _mma("nvf4", "m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3"),
    _mma("s8", "m16n8k32.row.col.s32.s8.s8.s32", _INTEGERS),
    _mma("s4", "m16n8k64.row.col.s32.s4.s4.s32", _INTEGERS),
    _mma("b1", "m16n8k256.row.col.s32.b1.b1.s32.and.popc", _INTEGERS),
    _wgmma("tf32", "m64n8k8.f32.tf32.tf32", _NEITHER_NEGATED),
    _wgmma("f16", "m64n8k16.f32.f16.f16", _NOR_TRANSPOSED),
    _wgmma("f16, into f16", "m64n8k16.f16.f16.f16", _NOR_TRANSPOSED, _HALVES),
    _wgmma("bf16", "m64n8k16.f32.bf16.bf16", _NOR_TRANSPOSED),
    *(_wgmma(each, f"m64n8k32.f32.{each}.{each}", _NEITHER_NEGATED) for each in ("e4m3", "e5m2")),
    _wgmma("s8", "m64n8k32.s32.s8.s8", d=_INTEGERS),
    _wgmma("b1", "m64n8k256.s32.b1.b1.and.popc", d=_INTEGERS),
    _tcgen05("tf32", "tf32"),
    _tcgen05("f16, bf16", "f16"),
    _tcgen05("e4m3 to e2m1", "f8f6f4"),
    _tcgen05("mxf8", "mxf8f6f4.block_scale.scale_vec::1X"),
    _tcgen05("mxf4", "mxf4.block_scale.scale_vec::2X"),
    _tcgen05("nvf4", "mxf4nvf4.block_scale.scale_vec::4X"),
    _tcgen05("s8", "i8"),
)
