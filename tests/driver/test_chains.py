"""Chains, against the graphs that libcuda 580 uploaded to an H200, and in the model."""

import itertools
import struct

import numpy as np
import pytest

from pushtrace import PushtraceError
from pushtrace.driver import grids
from pushtrace.driver.address_space import AddressSpace
from pushtrace.driver.chains import Chain, Launch, local_bytes
from pushtrace.driver.rules import Validator
from pushtrace.hw.qmd import Qmd
from pushtrace.trace.passes import BarePass
from pushtrace.trace.rows import findings_in
from tests.driver.scenarios import as_dependents
from tests.driver.test_libcuda import ENCODE, SMS, corpus_segments, scale_at
from tests.model import built
from tests.streams import shared_segments


class Memory:
    """Stands in for an allocation, with no kernel module behind it."""

    addresses = itertools.count(1 << 36, 1 << 24)
    is_freed = False

    def __init__(self, size):
        self.address, self.size, self.content = next(self.addresses), size, bytearray(size)

    def view(self):
        return memoryview(self.content)


class Space(AddressSpace):
    def allocate(self, size, kind):
        return Memory(size)


CODE = Memory(4096)


def chain_of(launches, **options):
    return Chain(launches, Space(None), ENCODE, **options)


def launch(arguments=b"", qmd=0, bank=0, **fields):
    program, environment = scale_at(CODE.address, 640), grids.LaunchEnvironment(qmd, bank, 0, 0, SMS)
    shape = grids.shape_of(program, 1, 32, 0)
    made = grids.qmd_of(program, shape, environment, len(arguments))
    return Launch(
        Qmd.from_fields("V04_00", made.fields | fields).encode() if fields else made.encode(),
        grids.bank_head(program, shape, environment, len(arguments)) + arguments,
    )


def runs_of(segments):
    """For each segment, the model's launches, each with its QMD and bank as they were then."""
    model, written = BarePass("hopper", built.EVERYTHING), {}
    for data in segments:
        for method in built.methods(data):
            if method.name == "OFFSET_OUT_UPPER":
                upper = method.values[0]
            elif method.name == "OFFSET_OUT":
                address = upper << 32 | method.values[0]
            elif method.name == "LOAD_INLINE_DATA":
                written[address] = method.data
        yield [
            (op, Launch(op.qmd.encode(), written[op.qmd.constant_bank0] + (op.arguments or b"")))
            for op in built.only("launch", built.bare_operations(model, data))
        ]


def run(chain):
    return list(runs_of([*chain.uploads, chain.start]))[-1]


def qmds_of(launches, **options):
    return [op.qmd for op, _ in run(chain_of(launches, **options))]


def longest_run(segments):
    return max(runs_of(segments), key=len)


GRAPHS = {
    "a chain": lambda: longest_run(corpus_segments("graph-or-not")),
    "programmatic dependents": lambda: longest_run(corpus_segments("jax")),
    "PyTorch's": lambda: longest_run(each.data for each in shared_segments("pytorch")),
}


def by_place(nodes):
    """Each node's fields, with indexes in place of addresses and latches, and without what may differ."""
    qmds = {op.qmd_address >> 8: index for index, (op, _) in enumerate(nodes)}
    banks = {op.qmd.constant_bank0 >> 6: index for index, (op, _) in enumerate(nodes)}
    latches = {op.qmd.number("ARRIVE_AT_LATCH_ID"): index for index, (op, _) in enumerate(nodes)} | {0: None}
    for index, (op, _) in enumerate(nodes):
        fields = {name: value for name, value in op.qmd.fields.items() if not name.startswith("RELEASE_")}
        fields["DEPENDENT_QMD0_POINTER"] = qmds.get(fields["DEPENDENT_QMD0_POINTER"])
        for name in ("ARRIVE_AT_LATCH_ID", "WAIT_ON_LATCH_ID"):
            fields[name] = latches[fields[name]]
        for bank in (0, 5):
            upper, lower = (
                fields.pop(f"CONSTANT_BUFFER_ADDR_{x}_SHIFTED6({bank})") for x in ("UPPER", "LOWER")
            )
            fields[f"bank {bank}"] = banks.get(upper << 32 | lower)
        # libcuda starts a graph before it has uploaded all of it, so a counter holds back every 17th node.
        del fields["DEPENDENCE_COUNTER"], fields["DEPENDENT_QMD_ACTION(0)"]
        if index == len(nodes) - 1:  # libcuda's last node does not always prefetch its own code.
            fields = {
                name: value for name, value in fields.items() if not name.startswith("PROGRAM_PREFETCH")
            }
        yield fields


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graphs_nodes_are_linked_again_as_libcuda_linked_them(name):
    theirs = GRAPHS[name]()
    # The counters hold no dependency here, but a chain would take them for one, and not overlap there.
    ours = run(chain_of([each._replace(qmd=bytes(2) + each.qmd[2:]) for _, each in theirs]))
    assert len(ours) == len(theirs) >= 10
    # Where a graph starts with an empty grid, its first kernel is no head.
    first = theirs[0][0].qmd.number("REQUIRE_SCHEDULING_PCAS")
    assert list(by_place(ours))[first:] == list(by_place(theirs))[first:]


def test_launches_from_a_stream_lose_all_that_tied_them_to_libcuda():
    theirs = [each for launches in runs_of(corpus_segments("kernel-plain")) for _, each in launches][:3]
    assert all(Qmd("V04_00", each.qmd).number("ARRIVE_AT_LATCH_VALID") for each in theirs)
    scheduling = ("DEPEND", "RELEASE_", "ARRIVE", "WAIT", "ENABLE_PROGRAM", "CWD", "REQUIRE", "SELF")

    def links(launches):
        return [
            {name for name in qmd.nonzero_fields if name.startswith(scheduling)} for qmd in qmds_of(launches)
        ]

    assert links(theirs) == links([launch()] * 3)


def test_a_single_launch_is_sent_as_it_was_built():
    chain = chain_of([launch(b"12345678", qmd=0x5000, bank=0x7000)], timed=False)
    ((op, sent),) = run(chain)
    assert sent == launch(b"12345678", op.qmd_address, op.qmd.constant_bank0)
    assert chain.start == ENCODE.run_grid(op.qmd_address)


def test_each_bank_has_its_own_place_and_points_at_it():
    arguments = [b"", b"abc", bytes(range(256)) * 17, b"x" * 32764, b"last"]
    launches = run(chain_of([launch(each, 0x2_04E5_4000, 0x7E14_765A_0000) for each in arguments]))
    for (op, sent), given in zip(launches, arguments, strict=True):
        assert sent.bank == launch(given, op.qmd_address, op.qmd.constant_bank0).bank
    banks = [op.qmd.constant_bank0 for op, _ in launches]
    assert np.diff(banks).tolist() == [grids.bank_size(len(each)) for each in arguments[:-1]]


def test_a_long_chain_passes_the_rules_and_runs_each_kernel_once_every_time():
    qmd, bank = launch(bytes(8000))
    chain = chain_of([Launch(qmd, bank[:-4] + struct.pack("I", index)) for index in range(300)])
    validator, model = Validator([CODE, *chain.allocations]), BarePass("hopper", built.EVERYTHING)
    assert len(chain.uploads) == 3
    for upload in chain.uploads:
        assert built.only("launch", built.bare_operations(model, validator.check(upload))) == []
    for _ in range(3):
        launches = built.only("launch", built.bare_operations(model, validator.check(chain.start)))
        assert [struct.unpack("I", op.arguments[-4:])[0] for op in launches] == list(range(300))
    assert findings_in(model.finish()) == []


def waits(launches, **options):
    return [qmd.number("WAIT_ON_LATCH_VALID") for qmd in qmds_of(launches, **options)]


def test_only_a_dependent_of_the_launch_before_it_overlaps():
    first, second, third = as_dependents([launch()] * 3)
    assert waits([first, second, third]) == [0, 1, 1]
    assert waits([first, second, third], overlap=False) == [0, 0, 0]
    assert waits([first, launch(), second, third]) == [0, 0, 0, 1]
    assert waits([first, third]) == [0, 0]
    (with_other_dependencies,) = list(as_dependents([launch(DEPENDENCE_COUNTER=2)] * 2))[1:]
    assert waits([first, with_other_dependencies]) == [0, 0]


def test_kernels_that_may_run_together_have_different_latches():
    in_use, overlaps = set(), 0
    for qmd in qmds_of(list(as_dependents([launch()] * 150))):
        overlaps += qmd.number("WAIT_ON_LATCH_VALID")
        if not qmd.number("WAIT_ON_LATCH_VALID"):
            in_use.clear()
        if qmd.number("ARRIVE_AT_LATCH_VALID"):
            assert qmd.number("ARRIVE_AT_LATCH_ID") in set(range(8, 64)) - in_use
            in_use.add(qmd.number("ARRIVE_AT_LATCH_ID"))
    assert overlaps == 147


def test_a_cooperative_launch_runs_by_itself():
    recorded = (each for launches in runs_of(corpus_segments("kernel-cooperative")) for each in launches)
    cooperative = next(sent for op, sent in recorded if op.qmd.type == "GRID_GPU_CGA")
    launches = run(chain_of([launch(), launch(), cooperative, launch(), launch()]))
    assert [op.after is not None for op, _ in launches] == [False, True, False, False, True]
    assert launches[2][0].qmd.grid == Qmd("V04_00", cooperative.qmd).grid


def test_a_bank_that_the_kernel_reads_is_not_used_for_prefetching():
    own = {"CONSTANT_BUFFER_PREFETCH(5)": 0, "CONSTANT_BUFFER_ADDR_LOWER_SHIFTED6(5)": 0x1234}
    qmd = qmds_of([launch(**own), launch()])[0]
    assert {name: qmd.number(name) for name in own} == own


def test_durations_are_those_of_the_latest_whole_run():
    chain = chain_of([launch()] * 3)
    releases = built.only("release", built.operations(*chain.uploads, chain.start))
    stamped = [op.address for op in releases if op.timestamp]
    (memory,) = (each for each in chain.allocations if 0 <= stamped[0] - each.address < each.size)

    def report(*times):
        for address, time in zip(stamped, times, strict=False):
            struct.pack_into("Q", memory.content, address + 8 - memory.address, time)

    for unfinished in ((), (100, 110, 130)):
        report(*unfinished)
        with pytest.raises(PushtraceError, match="has not reported"):
            chain.durations_ns()
    report(100, 110, 130, 170)
    assert chain.durations_ns().tolist() == [10, 20, 40]
    report(200, 210)
    with pytest.raises(PushtraceError, match="has not reported"):
        chain.durations_ns()


def test_local_bytes_is_the_most_that_any_launch_needs():
    larger = launch(SHADER_LOCAL_MEMORY_HIGH_SIZE=0x700, SHADER_LOCAL_MEMORY_LOW_SIZE=0x100)
    assert [local_bytes(each) for each in ([], [launch()], [launch(), larger])] == [0, 0x640, 0x800]


@pytest.mark.parametrize(
    ("words", "launches"),
    [
        ("at least one launch", list),
        ("not the 384 bytes of V04_00", lambda: [launch()._replace(qmd=bytes(384))]),
        ("not the 384 bytes of V04_00", lambda: [launch()._replace(qmd=launch().qmd[:256])]),
        ("describes no grid", lambda: [launch(), launch(QMD_TYPE="GRID_NULL")]),
        ("needs a constant bank 0", lambda: [launch()._replace(bank=b"short")]),
        ("at most 32,764 bytes of arguments", lambda: [launch(bytes(32768))]),
    ],
)
def test_what_is_no_launch_is_refused(words, launches):
    with pytest.raises(PushtraceError, match=words):
        chain_of(launches())
