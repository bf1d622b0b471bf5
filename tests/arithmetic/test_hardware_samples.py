"""The model gives what a GPU gave: in the saved run of `study arithmetic`, and for Triton's matmuls."""

import functools
from pathlib import Path

import numpy as np
import pytest

from pushtrace import arithmetic
from pushtrace.studies.arithmetic import dots, functions, text
from pushtrace.studies.arithmetic.kernels import FUNCTIONS, VARIANTS, checksum
from pushtrace.studies.arithmetic.probes import Prober
from pushtrace.studies.arithmetic.rows import KINDS, Dots, Function, Probes
from pushtrace.studies.arithmetic.samples import random_tiles
from pushtrace.studies.page import page
from pushtrace.studies.results import find, load
from tests.studies.test_published import DOCS, is_part_of, tables_in

each_variant = pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.kernel)


@functools.cache
def saved():
    return load(find(DOCS / "studies", "arithmetic"), "arithmetic", KINDS)


def row_of(kind, variant):
    (row,) = (row for row in saved().of(kind) if (row.instruction, row.types) == (variant[0], variant.types))
    return row


@each_variant
def test_the_designed_dot_products(variant):
    prober, gpu = Prober(variant, functools.partial(dots.model, variant)), row_of(Probes, variant)
    assert prober.answers() == gpu.answers
    assert prober.results == gpu.results


@each_variant
def test_random_dot_products(variant):
    seed = VARIANTS.index(variant)
    assert (
        checksum(dots.model(variant, *random_tiles(variant, seed))) == row_of(Dots, variant).checksums[seed]
    )


@pytest.mark.parametrize("dtype", ["f16", "bf16", "tf32", "e4m3", "e5m2"])
def test_a_triton_matmul(dtype):
    """benchmarks/arithmetic_triton.py saved a corner of each result."""
    gpu = np.load(Path(__file__).with_name("triton.npz"))[dtype]
    normal = np.random.RandomState(0).standard_normal((2, 512, 1024))[:, : len(gpu)]
    a, b = arithmetic.round_to(normal, "f32" if dtype == "tf32" else dtype)
    assert arithmetic.matmul(a, b.T, dtype=dtype).tobytes() == gpu.tobytes()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_special_function(name):
    """The samples have every sign and exponent. The whole blocks use every row of the function's table."""
    (gpu,) = (row for row in saved().of(Function) if row.function == name)
    assert functions.model(name, functions.sample_inputs()).view(np.uint32).tolist() == gpu.samples
    wider = {"tanh": (2**-8, 8), "rsqrt": (1, 4), "sqrt": (1, 4), "sin": (4, 8), "cos": (4, 8)}
    low, high = wider.get(name, (1, 2))
    blocks = range(*np.float32([low, high]).view(np.uint32) >> 20)
    assert [each for each in blocks if functions.model_checksum(name, each) != gpu.checksums[each]] == []


def test_the_manuals_figures_are_the_studys():
    shown = (DOCS / "arithmetic.md").read_text()
    printed = list(tables_in("\n".join(page(text.TITLE, saved(), text.tables(saved()))) + "\n"))
    quoted = [table for table in tables_in(shown) if table[0] in [whole[0] for whole in printed]]
    assert len(quoted) == 3
    assert [table for table in quoted if not any(is_part_of(table, whole) for whole in printed)] == []
    assert [(row.compared, row.different) for row in saved().of(Dots)] == [(10_092_544, 0)] * 24
    assert "24 combinations of instruction and types, none of 10,092,544 differs" in shown
