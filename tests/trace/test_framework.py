"""Telling NCCL's kernels by their names."""

import pytest

from pushtrace.trace.framework import is_collective


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ("_Z40ncclDevKernel_AllReduce_Sum_f32_RING_LL24ncclDevKernelArgsStorageILm4096EE", True),
        ("ncclKernel_AllGather_RING_LL_Sum_int8_t", True),
        ("ncclSymDevKernel_AllReduce_AGxLL_R_sum_f32", True),
        ("nccl_warm_up_Kernel", False),
        (None, False),
    ],
)
def test_collectives_are_known_by_name(kernel, expected):
    assert is_collective(kernel) == expected
