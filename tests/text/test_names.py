"""Kernels' names, shortened to what tells them apart."""

import pytest

from pushtrace.text.names import name_matches, short_name, short_names

FILL = "_ZN2at6native29vectorized_elementwise_kernelILi{}ENS0_11FillFunctorI{}EESt5arrayIPcLm1EEEEviT0_T1_"
CONVOLUTION = (
    "sm90_xmma_wgrad_indexed_implicit_gemm_bf16bf16_bf16f32_f32_nhwc_tilesize{}_g1_segment_k_{}_kernel"
)


@pytest.mark.parametrize(
    ("name", "short"),
    [
        (FILL.format(4, "f"), "vectorized_elementwise_kernel<FillFunctor<float>>"),
        ("_ZN7cutlass7Kernel2I9sgemm_128EEvNT_6ParamsE", "Kernel2<sgemm_128>"),
        ("_Z4gridILi4EZ9copy_cudaR8IteratorEUlfE_EviT0_", "grid<copy_cuda>"),
        ("_ZN8internal5gemvx6kernelIifEENSt9enable_ifILb1EvE4typeET_", "gemvx::kernel"),
        ("_ZN12_GLOBAL__N_115softmax_forwardIfLi4EEEvPT_", "softmax_forward"),
        ("triton_poi_fused_add_0", "triton_poi_fused_add_0"),
        ("_Znot mangled", "_Znot mangled"),
        ("two\nlines", "two\\nlines"),
        (None, "an unnamed kernel"),
    ],
)
def test_a_name_alone_is_the_function_and_what_it_computes(name, short):
    assert short_name(name) == short


def test_kernels_that_would_look_alike_get_what_differs():
    names = ["_Z5scaleIfLi4EEvPT_", "_Z5scaleIfLi8EEvPT_", "_Z5scaleIdLi8EEvPT_", "_Z5otherIfLi4EEvPT_"]
    short = short_names(names)
    assert [short[name] for name in names] == ["scale<float, 4>", "scale<float, 8>", "scale<double>", "other"]


def test_the_function_gives_way_to_its_arguments():
    name = FILL.format(4, "f")
    assert short_names([name], 40) == {name: "vectorized_elemen...<FillFunctor<float>>"}


def test_long_generated_names_keep_the_words_in_which_they_differ():
    names = [CONVOLUTION.format(*each) for each in [("64x64", "on"), ("64x64", "off"), ("128x64", "on")]]
    short = short_names(names, 50)
    endings = [set(short[name].partition("...")[2].split("_")) for name in names]
    assert endings == [{"on", "tilesize64x64"}, {"off", "tilesize64x64"}, {"tilesize128x64"}]


@pytest.mark.parametrize("width", [20, 33, 60])
def test_different_kernels_never_share_a_name(width):
    names = [FILL.format(count, kind) for count in (2, 4, 8) for kind in "fdil"]
    names += ["_Z1fi", "_Z1ff", "f", "f #2", "_ZL1fi", "a\n", "a\\n", "x" * 99, "x" * 100, "x" * 99 + "_"]
    short = short_names(names, width)
    assert len(set(short.values())) == len(names)
    assert all(len(text) <= width and text.isprintable() for text in short.values())
    assert short == short_names(reversed(names), width)


@pytest.mark.parametrize("width", [50, 60, 200])
def test_a_short_name_selects_its_own_kernel_and_no_other(width):
    names = [FILL.format(count, kind) for count in (2, 4) for kind in "fd"]
    names += [CONVOLUTION.format(tile, split) for tile in ("64x64", "128x64") for split in ("on", "off")]
    names += ["_Z5scaleIfLi4EEvPT_", "_Z5scaleIfLi8EEvPT_", "_Z5scaleIdLi8EEvPT_"]
    for name, short in short_names(names, width).items():
        assert [each for each in names if name_matches(each, short)] == [name]


def test_a_name_too_long_for_the_demangler_is_shortened_too():
    def name(tile):
        padding = "NS_11MatrixShapeILi64ELi32EEE" * 40
        return (
            f"_ZN7cutlass6KernelINS_4conv23ImplicitGemmConvolutionINS_9GemmShapeILi{tile}EEE{padding}EEEEvT_"
        )

    assert short_names([name(64), name(128)]) == {
        name(64): "Kernel<ImplicitGemmConvolution, 64>",
        name(128): "Kernel<ImplicitGemmConvolution, 128>",
    }
