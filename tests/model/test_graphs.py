"""QMD chains, and the names that calls give to their kernels."""

import pytest

from tests import streams
from tests.model.built import (
    GRAPH_BANKS,
    Run,
    chain,
    code_upload,
    node,
    node_address,
    only,
    operations,
    sizes,
    start_graph,
)
from tests.streams import CODE_ADDRESS

A, B, C = (CODE_ADDRESS + index * 0x1000 for index in range(3))
DECREMENT = "DECREMENT_DEPENDENCE"


def grids(found):
    return [launch.grid[0] for launch in only("launch", found)]


def names(found):
    return [launch.kernel for launch in only("launch", found)]


def capture(run, *kernels, executable=9):
    run.call("cuStreamBeginCapture_v2", stream=5)
    for index, kernel in enumerate(kernels):
        run.call("cuLaunchKernel", kernel=kernel, stream=5, **sizes(index + 1))
    run.call("cuStreamEndCapture", stream=5, graph=8)
    run.call("cuGraphInstantiateWithFlags", executable=executable, graph=8)


def test_an_upload_runs_nothing_and_each_launch_runs_the_chain():
    assert operations(chain(A, A, A)) == []
    found = operations(chain(A, A, A), start_graph(), start_graph())
    assert grids(found) == [1, 2, 3] * 2
    assert [launch.after for launch in found[:3]] == [None, node_address(0), node_address(1)]


def test_a_join_waits_for_both_branches():
    diamond = (
        node(0, 1, waits=1, then=[(1, "SCHEDULE"), (2, "SCHEDULE")])
        + node(1, 2, then=[(4, DECREMENT)])
        + node(2, 3, then=[(3, "SCHEDULE")])
        + node(3, 4, then=[(4, DECREMENT)])
        + node(4, 5, waits=2)
    )
    assert grids(operations(diamond, start_graph(), start_graph())) == [1, 2, 3, 4, 5] * 2


def test_an_update_patches_arguments_and_sizes_in_place():
    upload = node(0, 1, waits=1, arguments=b"abcdefgh")
    update = streams.inline_write(GRAPH_BANKS + 0x210, b"AB") + streams.inline_write(
        GRAPH_BANKS + 0x215, b"FG"
    )
    update += streams.inline_write(node_address(0) + 128, streams.words(77))
    found = operations(upload, start_graph(), update + start_graph())
    assert [(each.grid[0], each.arguments) for each in found] == [(1, b"abcdefgh"), (77, b"ABcdeFGh")]


def test_an_update_of_the_sizes_in_a_bank_keeps_the_arguments():
    upload = node(0, 1, waits=1, arguments=b"abcdefgh")
    (launch,) = operations(upload, streams.inline_write(GRAPH_BANKS, bytes(24)) + start_graph())
    assert (launch.argument_bytes, launch.arguments) == (8, b"abcdefgh")


def test_a_kernel_that_is_only_in_a_graph_is_named_by_its_upload():
    run = Run()
    (upload, _) = run.call("cuKernelGetFunction", *code_upload(A), kernel="a")
    run.call("cuFuncLoad", *code_upload(B), kernel="b")
    run.call("cuDevicePrimaryCtxRetain", *code_upload(C))
    run.call("cuGraphUpload", chain(B, C, A), executable=9)
    found = run.call("cuGraphLaunch", start_graph(), executable=9)
    assert (upload.op, upload.kernel) == ("upload", "a")
    assert [(each.kernel, each.internal) for each in found] == [("b", False), (None, True), ("a", False)]


def test_a_call_that_loads_several_kernels_names_none_and_new_code_loses_the_old_name():
    run = Run()
    run.call("cuFuncLoad", *code_upload(A), *code_upload(B), kernel="a")
    run.call("cuFuncLoad", *code_upload(C), kernel="c")
    run.call("cuModuleLoadData", *code_upload(C))
    assert names(run.call("cuGraphLaunch", chain(A, B, C) + start_graph(), executable=9)) == [None] * 3


def test_a_direct_launch_names_its_code_but_not_a_kernel_of_other_sizes():
    run = Run()
    added = streams.launch((9, 1, 1), (32, 1, 1))
    assert names(run.call("cuLaunchKernel", added, kernel="a", **sizes(4))) == [None]
    assert names(run.call("cuLaunchKernel", added, kernel="a", **sizes(9))) == ["a"]
    assert names(run.call("cuGraphLaunch", chain(A, B) + start_graph(), executable=9)) == ["a", None]


def test_a_kernel_that_a_copy_launches_is_the_drivers():
    (launch,) = Run().call("cuMemcpyDtoD_v2", streams.launch())
    assert (launch.kernel, launch.internal) == (None, True)


def test_capture_names_kernels_that_were_loaded_with_their_module():
    run = Run()
    capture(run, "a", "b", "a")
    assert names(run.call("cuGraphLaunch", chain(A, B, A) + start_graph(), executable=9)) == ["a", "b", "a"]


def test_added_nodes_name_only_kernels_that_their_sizes_tell_apart():
    run = Run()
    run.call("cuGraphCreate", graph=8)
    for kernel, grid in (("b", 2), ("a", 1), ("other", 1)):
        run.call("cuGraphAddKernelNode_v2", kernel=kernel, graph=8, **sizes(grid))
    run.call("cuGraphInstantiateWithFlags", executable=9, graph=8)
    assert names(run.call("cuGraphLaunch", chain(A, B) + start_graph(), executable=9)) == [None, "b"]


def test_kernels_that_the_gpu_must_start_are_marked_conditional():
    run = Run()
    run.call("cuFuncLoad", *code_upload(B), kernel="body")
    run.call("cuGraphConditionalHandleCreate")
    run.call("cuGraphInstantiateWithFlags", executable=9, graph=8)
    run.call("cuGraphUpload", chain(A) + node(1, 6, program=B), executable=9)
    found = run.call("cuGraphLaunch", start_graph(), executable=9)
    assert [(each.op, each.kernel, each.grid[0]) for each in found] == [
        ("launch", None, 1),
        ("conditional", "body", 6),
    ]


def test_conditions_belong_to_the_graph_that_they_were_made_for():
    run = Run()
    run.call("cuDevicePrimaryCtxRetain", *code_upload(C))
    run.call("cuGraphConditionalHandleCreate", condition=1, graph=8)
    for graph, expected in ((7, []), (8, [True]), (8, [True])):
        run.call("cuGraphInstantiateWithFlags", executable=9, graph=graph)
        run.call("cuGraphUpload", chain(A) + node(1, 6, program=C), executable=9)
        found = run.call("cuGraphLaunch", start_graph(), executable=9)
        assert [each.internal for each in only("conditional", found)] == expected


def test_any_graph_may_launch_a_graph_that_was_made_for_the_device():
    run = Run()
    run.call("cuGraphInstantiateWithFlags", executable=9, graph=8, flags=1)
    run.call("cuGraphUpload", chain(A), executable=9)
    assert [each.op for each in run.call("cuGraphLaunch", start_graph(), executable=9)] == ["launch"]
    run.call("cuGraphInstantiateWithFlags", executable=7, graph=6, flags=4)
    launch, unseen = run.call("cuGraphLaunch", start_graph(), executable=9)
    assert (launch.op, unseen.op, unseen.grid) == ("launch", "conditional", None)


def test_semaphores_order_a_calls_channels_and_the_file_does_not():
    run = Run()
    launching = 2, streams.host_semaphore(0x9000, 1) + start_graph()
    uploading = 3, chain(A, A) + streams.report_semaphore(0x9000, 1)
    found = run.call("cuGraphLaunch", launching, uploading, executable=9)
    assert [(work.entry, grids(work.operations)) for work in run.works] == [(0, [1, 2]), (1, [])]
    assert only("acquire", found)[0].released_by.channel == 3
    assert run.finish() == []


@pytest.mark.parametrize(
    ("has_setup", "executable", "expected"),
    [(False, 9, ["unresolved"]), (True, 9, ["launch"] * 2), (True, 10, ["unresolved"])],
    ids=["lost", "kept", "another graph's"],
)
def test_after_a_gap_only_a_kept_upload_is_trusted(has_setup, executable, expected):
    run = Run(has_setup=has_setup)
    run.call("cuGraphUpload", chain(A, B), executable=9)
    run.drop_entries()
    found = run.call(
        "cuGraphLaunch", streams.host_semaphore(0x9000, 6) + start_graph(), executable=executable
    )
    assert [each.op for each in found] == ["acquire", *expected]
    assert {finding.verdict for finding in run.finish()} == {"unseen"}


def test_the_rest_of_a_packet_after_a_gap_is_no_fault():
    run = Run()
    run.drop_entries()
    found = run.call(
        "cuMemcpyHtoD_v2", streams.words(streams.RESERVED_HEADER, 1), streams.report_semaphore(0x9000, 1)
    )
    assert [each.op for each in found] == ["unresolved", "release"]
    assert [finding.verdict for finding in run.finish()] == ["unseen"]
