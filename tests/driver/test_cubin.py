"""Reading cubins and laying them out, which needs no device."""

import dataclasses
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pushtrace import PushtraceError
from pushtrace.driver import grids, image
from pushtrace.driver.arguments import pack_arguments
from pushtrace.sass.cubin import read_cubin
from tests.driver.scenarios import KERNELS, SCALE

BASE = 0x12_3440_0000
E_FLAGS_SM = 49


def cubin(name):
    return read_cubin((KERNELS / f"{name}.cubin").read_bytes())


def program(name, kernel):
    read = cubin(name)
    return image.program_of(read.kernels[kernel], read, image.lay_out(read), BASE)


def test_what_nvccs_kernels_need():
    """The figures are those that `cuobjdump -elf` prints."""
    kernels = cubin("plain").kernels
    assert set(kernels) == {SCALE, "fold", "echo", "reverse", "small_stack", "large_stack"}
    assert kernels[SCALE].parameters == ((0, 8), (8, 4), (12, 4))
    reverse = kernels["reverse"]
    assert (reverse.registers, reverse.barriers, reverse.shared_bytes) == (18, 1, 2048)
    assert (reverse.block, reverse.largest_block) == (None, (256, 1, 1))
    assert [kernels[name].stack_bytes for name in ("fold", "small_stack", "large_stack")] == [0, 256, 2048]


def test_what_tritons_kernels_need():
    product = cubin("product").kernels["product"]
    assert (product.registers, product.block, product.shared_bytes) == (59, (128, 1, 1), 1024)
    assert product.parameters == tuple((offset, 8) for offset in range(0, 40, 8))
    assert image.missing_feature(product) is None


@pytest.mark.parametrize(("name", "most"), [("barriers", 16), ("registers", 255)])
def test_more_than_a_kernel_can_have_never_reaches_a_qmd(name, most):
    kernel = cubin("plain").kernels[SCALE]
    assert image.missing_feature(dataclasses.replace(kernel, **{name: most})) is None
    assert f"{most + 1} {name}" in image.missing_feature(dataclasses.replace(kernel, **{name: most + 1}))


def test_a_kernel_gets_the_modules_banks_and_its_own():
    kernels = cubin("linked").kernels
    assert {bank: section.name for bank, section in kernels["dispatch"].banks.items()} == {
        2: ".nv.constant2.dispatch",
        3: ".nv.constant3",
        4: ".nv.constant4",
    }


def test_local_memory_is_cudas_stack_or_the_kernels():
    assert [program("plain", name).local_bytes for name in ("small_stack", "large_stack")] == [0x640, 0xA40]


class Loaded:
    def __init__(self, name):
        self.cubin = cubin(name)
        image.require_loadable(self.cubin)
        self.layout = image.lay_out(self.cubin)
        self.data = image.relocated(self.cubin, self.layout, BASE)

    def address(self, name):
        symbol = self.cubin.variables.get(name)
        return BASE + (
            self.layout.offsets[symbol.section] + symbol.offset if symbol else self.layout.offsets[name]
        )

    def read(self, form, address):
        return struct.unpack_from(form, self.data, address - BASE)


def test_pointers_in_data_are_relocated():
    loaded = Loaded("linked")
    variables = {loaded.address(name) for name in ("offsets", "last_offset", "visits", "functions")}
    assert set(loaded.read("<4Q", loaded.address(".nv.constant4"))) == variables
    assert loaded.read("<i", *loaded.read("<Q", loaded.address("last_offset"))) == (400,)
    assert loaded.address("visits") >= BASE + loaded.layout.filled


def test_addresses_in_code_are_relocated():
    loaded = Loaded("separate")
    code, twice = loaded.address(".text.weigh"), loaded.address(".text._Z5twicei")
    assert loaded.read("<Q", loaded.address("functions")) == (twice,)
    moved = {r.type: r.offset for r in loaded.cubin.relocations if r.symbol.name == "visits"}
    lower, upper = (loaded.read("<4xI", code + moved[kind])[0] for kind in (0x38, 0x39))
    assert upper << 32 | lower == loaded.address("visits")
    (call,) = (r.offset for r in loaded.cubin.relocations if r.type == 0x4B)
    # nvdisasm reads this as CALL.ABS.NOINC of that address.
    assert loaded.read("<2Q", code + call)[0] == (twice >> 10) << 34 | (twice >> 2 & 0xFF) << 16 | 0x7943


@pytest.mark.parametrize(
    ("kernel", "feature"),
    [
        ("prints", "calls vprintf"),
        ("cooperative", "needs a cooperative launch"),
        ("textured", "uses textures or surfaces"),
        ("harmless", None),
    ],
)
def test_a_missing_feature_is_named(kernel, feature):
    assert image.missing_feature(Loaded("refused").cubin.kernels[kernel]) == feature


def test_a_read_of_libcudas_own_bank_is_refused():
    code = cubin("refused").kernels["harmless"].code.data
    data = (KERNELS / "refused.cubin").read_bytes()
    # Its first instruction is LDC R1, c[0][0x28]. Bit 54 makes that bank 1.
    kernel = read_cubin(patched("refused", data.index(code) + 6, 0x40)).kernels["harmless"]
    assert image.missing_feature(kernel) == "reads libcuda's own data at c[1][0x28]"


def test_a_read_of_the_grids_id_is_refused():
    code = cubin("refused").kernels["harmless"].code.data
    data = (KERNELS / "refused.cubin").read_bytes()
    # This makes the first instruction LDC R1, c[0][0x30].
    kernel = read_cubin(patched("refused", data.index(code) + 5, 0x0C)).kernels["harmless"]
    assert image.missing_feature(kernel) == "reads %gridid"


def patched(name, offset, byte):
    data = bytearray((KERNELS / f"{name}.cubin").read_bytes())
    data[offset] = byte
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b".version 8.0\n.target sm_90\n", "not a cubin: make one with `nvcc -cubin`"),
        (patched("plain", 18, 62), "not for a GPU"),
        ((KERNELS / "plain.cubin").read_bytes()[:5000], "damaged"),
        (patched("plain", E_FLAGS_SM, 80), "for sm_80: compile it with -arch=sm_90"),
        ((KERNELS / "relocatable.cubin").read_bytes(), "relocatable: link it"),
        ((KERNELS / "managed.cubin").read_bytes(), "shared_with_cpu is in managed memory"),
    ],
    ids=["ptx", "x86", "cut", "ampere", "relocatable", "managed"],
)
def test_a_module_is_refused_by_name(data, words):
    with pytest.raises(PushtraceError, match=words):
        image.require_loadable(read_cubin(data))


def test_an_unknown_relocation_is_refused():
    data = (KERNELS / "separate.cubin").read_bytes()
    offset = next(r.offset for r in cubin("separate").relocations if r.type == 0x4B)
    with pytest.raises(PushtraceError, match="relocation of type 0x4c for _Z5twicei"):
        image.require_loadable(
            read_cubin(patched("separate", data.index(struct.pack("<QI", offset, 0x4B)) + 8, 0x4C))
        )


@settings(max_examples=60, deadline=None)
@given(st.integers(0, (KERNELS / "linked.cubin").stat().st_size - 1), st.integers(0, 255))
def test_a_damaged_cubin_is_refused_or_fits_its_image(offset, byte):
    try:
        read = read_cubin(patched("linked", offset, byte))
        image.require_loadable(read)
    except PushtraceError:
        return
    layout = image.lay_out(read)
    assert len(image.relocated(read, layout, BASE)) == layout.filled <= layout.size


def test_arguments_take_their_parameters_sizes():
    given_values = (-3, None, 300, 0.1, 2**32 - 1, np.float32([1, 2]), 2**40, 2.5)
    expected = struct.pack("<b7xQh6xdI2f4xqf", -3, 0, 300, 0.1, 2**32 - 1, 1, 2, 2**40, 2.5)
    assert pack_arguments(cubin("plain").kernels["echo"], given_values) == expected


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((None, 1.0), r"takes 3 arguments \(8, 4, 4 bytes\), not 2"),
        ((None, 1.0, 2**32), "argument 3 of _Z5scalePffi has 4 bytes, which 4294967296 does not fit"),
        ((None, np.float64(1), 1), "argument 2 .* this float64 does not fit"),
        ((np.zeros(100), 1.0, 1), "give a Buffer for a pointer"),
        (("x", 1.0, 1), "this str has no fixed bytes"),
    ],
)
def test_arguments_that_do_not_fit(arguments, words):
    with pytest.raises(PushtraceError, match=words):
        pack_arguments(cubin("plain").kernels[SCALE], arguments)


@pytest.mark.parametrize(
    ("name", "kernel", "shape", "words"),
    [
        ("plain", "fold", (0, 1, 0), "a grid of 0"),
        ("plain", "fold", ((1, 65536), 1, 0), r"a grid of \(1, 65536\)"),
        ("plain", "fold", ((1, 1, 1, 1), 1, 0), "a grid of"),
        ("plain", "fold", (1, (1, 1, 65), 0), "a block of"),
        ("plain", "fold", (1, (64, 32), 0), "at most 1024 threads"),
        ("plain", "reverse", (1, 257, 0), "at most 256 threads"),
        ("plain", "reverse", (1, 256, (226 << 10) + 1), "ask for at most 231,424"),
        ("plain", "reverse", (1, 256, -1), "-1 bytes of dynamic shared memory"),
        ("product", "product", (1, 256, 0), r"compiled for a block of \(128, 1, 1\)"),
    ],
)
def test_a_shape_that_cannot_run(name, kernel, shape, words):
    with pytest.raises(PushtraceError, match=words):
        grids.shape_of(program(name, kernel), *shape)
