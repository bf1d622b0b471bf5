"""`study arithmetic` finds what a device does. These devices are invented, and show no fact of a GPU."""

import functools
import re

import numpy as np
import pytest

from pushtrace.arithmetic.formats import FORMATS
from pushtrace.arithmetic.interpolator import UNIT, coefficients
from pushtrace.arithmetic.tensor import Adder
from pushtrace.sass.cubin.sections import cubin_kernels
from pushtrace.studies import arithmetic, session
from pushtrace.studies.arithmetic import dots, functions, kernels, text
from pushtrace.studies.arithmetic.kernels import BLOCKS, Variant, checksum
from pushtrace.studies.arithmetic.probes import Prober
from pushtrace.studies.arithmetic.rows import Agreement, Dots
from tests.arithmetic.test_hardware_samples import DOCS, saved
from tests.cli.runner import run_in_process
from tests.sass.conftest import _own_cache, nvdisasm  # noqa: F401
from tools import special_functions

BF16 = Variant("wgmma", "bf16", "bf16", "f32")
WRONG_INPUT = 0x3F812345


def test_the_probes_find_another_adder():
    bf16 = FORMATS["bf16"]
    adder = Adder(8, 22, FORMATS["f32"]._replace(fraction_bits=20), np.rint, min_exponent=-130)

    @np.errstate(invalid="ignore")
    def multiply(a, b, c):
        for half in (slice(8), slice(8, 16)):
            c = adder.add(a[..., half], bf16, b[..., half, :], bf16, c)
        return c

    expected = {"order": "8 + c, then 8", "width": "22", "result_bits": "20", "result": "nearest even"}
    assert (expected | {"lowest_bit": "2^-152"}).items() <= Prober(BF16, multiply).answers().items()


def test_the_probes_find_a_chain_of_ieee_additions():
    @np.errstate(all="ignore")
    def multiply(a, b, c):
        return functools.reduce(np.add, (a[..., k, None] * b[..., None, k, :] for k in range(16)), c)

    answers = Prober(BF16, multiply).answers()
    assert answers["order"].count("then") == 7
    assert (answers["cancelled"], answers["minus_0"]) == ("nan", "-0")


class FaultyDevice:
    """The model, with one wrong result in each stack of random tiles and one for a special function."""

    def __init__(self, cubin):
        pass

    def multiply(self, variant, a, b, c):
        results = dots.model(variant, a, b, c)
        results.view(np.uint32)[5:6, 6:7, 7:8] ^= 1
        return results

    def apply(self, function, x):
        results = functions.model(function, x)
        results.view(np.uint32)[x.view(np.uint32) == WRONG_INPUT] += 3
        return results

    def checksums(self, function):
        quick = {
            n: checksum(self.apply(function, functions.block_inputs(n))) for n in arithmetic._QUICK_BLOCKS
        }
        return [quick.get(block, "") for block in range(BLOCKS)]


def test_each_wrong_result_is_counted_and_shown(monkeypatch):
    def in_process(subject, experiment, **_):
        return [saved().platform] if subject == "the platform" else list(experiment())

    for module in (session, arithmetic):
        monkeypatch.setattr(module, "run_in_child", in_process)
    for module in (dots, functions):
        monkeypatch.setattr(module, "Device", FaultyDevice)
    for name, value in {"VARIANTS": [BF16], "FUNCTIONS": ["rcp"], "compile_all": bytes}.items():
        monkeypatch.setattr(arithmetic, name, value)
    monkeypatch.setattr(arithmetic, "_BLOCKS_PER_CHILD", 3)
    results = arithmetic.run(is_quick=True, announce=print)

    (dot,), (function,) = results.of(Dots)[0].examples, results.of(Agreement)[0].examples
    operands = np.uint32(dot.operands).view(np.float32)
    again = dots.model(BF16, operands[None, :16], operands[16:32, None], operands[32])
    assert again.view(np.uint32).item() == dot.model == dot.gpu ^ 1
    assert (function.operands, function.gpu) == ([WRONG_INPUT], function.model + 3)
    assert text.summary(results)["different"] == 2
    assert list(text.tables(results))[3].rows == [["rcp", "4,194,304", "1", "99.9999%", "3"]]


@pytest.mark.usefixtures("nvdisasm")
def test_each_kernel_has_the_instruction_that_it_measures():
    code = {kernel.name: kernel for kernel in cubin_kernels(kernels.compile_all())}

    def found(name):
        return re.findall(r"MUFU\.\w+|[HQ]G?MMA", " ".join(line.text or "" for line in code[name].lines()))

    for name in kernels.FUNCTIONS:
        expected = "MUFU." + name.upper().replace("RSQRT", "RSQ")
        assert found(name) == [expected] == list(set(found(f"{name}_checksums")))
    for variant in kernels.VARIANTS:
        narrow, wide = (["QGMMA"], ["HGMMA"]) if variant.instruction == "wgmma" else (["HMMA"] * 2, ["HMMA"])
        assert found(variant.kernel) == (narrow if variant.depth == 32 else wide)


def test_saved_results_are_shown_and_drawn(tmp_path):
    result = run_in_process("study", "arithmetic", "--from", DOCS / "studies", "-o", tmp_path)
    assert (result.status, result.stderr) == (0, "")
    assert (tmp_path / "arithmetic.md").read_text() == result.stdout
    assert (tmp_path / "arithmetic.png").read_bytes().startswith(b"\x89PNG")


def test_the_fit_finds_a_segments_coefficients_or_fails():
    segment = list(special_functions.segments("tanh"))[20]
    fitted = special_functions.fit("tanh", functions.model, *segment)
    assert list(fitted) == (coefficients("tanh")[:, 20] / UNIT).tolist()
    with pytest.raises(SystemExit, match="no coefficients give the results of tanh"):
        special_functions.fit("tanh", lambda _, x: np.tanh(x), *segment)
