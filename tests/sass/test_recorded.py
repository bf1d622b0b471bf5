"""Kernels in a recording, on the fake driver."""

import random
from pathlib import Path

import pytest

import pushtrace
from pushtrace.hw.constant_bank import HopperField, hopper_head
from pushtrace.hw.qmd import Qmd
from pushtrace.sass.cubin.bare import kernel_size
from pushtrace.sass.cubin.control import NOP, Control, with_control, word_bytes, words_of
from pushtrace.sass.cubin.files import read_kernels
from pushtrace.sass.frozen import info_from_launch
from pushtrace.sass.options import kernels_of
from pushtrace.trace import core, layout
from pushtrace.trace.file import RecordFile
from pushtrace.trace.selection import Selection
from tests import streams
from tests.cli.runner import Run
from tests.fake.runner import Fake, Outcome
from tests.sass.samples import FIXTURES, HOPPER, kernel_named
from tests.trace.builder import Builder, launch_commands

KIB, MIB = 1 << 10, 1 << 20
AXPY = kernel_named("axpy").code
SIZES = {"small": 4 * KIB, "large": 96 * KIB, "pieces": MIB + 32 * KIB}
CODES = {name: random.Random(name).randbytes(size) + AXPY for name, size in SIZES.items()} | {"axpy": AXPY}
LIBRARY_BYTES = 5 * MIB
STEPS = ["open", *(step for name in CODES for step in (f"load={name}", "launch=2")), "report"]


@pytest.fixture(scope="module")
def env(tmp_path_factory: pytest.TempPathFactory) -> dict[str, object]:
    folder = tmp_path_factory.mktemp("code")
    for name, code in CODES.items():
        (folder / name).write_bytes(code)
    (folder / "library").write_bytes(bytes(LIBRARY_BYTES))
    return {"FAKE_CODE": folder, "FAKE_LOG": None}


@pytest.fixture(scope="module")
def with_code(fake: Fake, env: dict[str, object]) -> Path:
    return succeeded(fake.record("script", *STEPS, env=env))


@pytest.fixture(scope="module")
def past_the_bound(fake: Fake, env: dict[str, object]) -> Path:
    steps = ["open", *["load=library", "launch=1"] * 8, *STEPS[1:]]
    return succeeded(fake.capture("script", *steps, env=env))


def succeeded(run: Outcome) -> Path:
    assert (run.status, run.stderr) == (0, "")
    return run.path


def codes_in(trace: Path, **select: object) -> dict[str, bytes]:
    return {kernel.name: kernel.code for kernel in kernels_of(trace, Selection(**select), None)}


def kept_bytes(trace: Path) -> int:
    records = RecordFile(pushtrace.open(trace).processes[0].path).records()
    return sum(len(body) - layout.CODE.size for kind, _, body in records if kind == layout.RecordType.CODE)


@pytest.mark.address_sanitizer
def test_every_upload_is_kept(fake: Fake, env: dict[str, object], mode: str) -> None:
    trace = succeeded(fake.capture("script", *STEPS, mode=mode, env=env))
    assert codes_in(trace) == CODES
    assert kept_bytes(trace) == len(CODES["large"]) + len(CODES["pieces"])


def test_code_past_the_bound_is_left_out(past_the_bound: Path, run: Run) -> None:
    assert kept_bytes(past_the_bound) == 32 * MIB
    result = run("sass", "show", past_the_bound, "--kernel", "pieces")
    message = f"pushtrace: {past_the_bound} lacks the code of pieces: record again with --code\n"
    assert result == (2, "", message)


@pytest.mark.parametrize(("code", "kept"), [(False, 4 * MIB), (True, len(CODES["pieces"]) + LIBRARY_BYTES)])
def test_only_the_option_keeps_the_drivers_code_and_all_of_a_huge_load(
    fake: Fake, env: dict[str, object], code: bool, kept: int
) -> None:
    steps = ["open", "load=library", "launch=1", "load=large", "launch=1"]
    trace = succeeded(fake.capture("script", *steps, env=env | {"FAKE_CONTEXT_CODE": "pieces"}, code=code))
    assert kept_bytes(trace) == kept + len(CODES["large"])


@pytest.mark.parametrize("code", [False, True])
def test_the_programs_data_is_not_kept(fake: Fake, mode: str, code: bool) -> None:
    trace = succeeded(fake.capture("script", "open", f"copy={2 * MIB}", mode=mode, code=code))
    copies = [call for call in pushtrace.open(trace).calls() if call.api.startswith("cuMemcpyHtoD")]
    assert len(copies[-1].submissions) == 2
    assert kept_bytes(trace) == 0


def test_a_copy_from_video_memory_leaves_no_record_for_readers_to_wait_for(fake: Fake) -> None:
    trace = succeeded(fake.capture("script", "open", f"copy_within_during_capture={MIB}", code=True))
    blocks = RecordFile(pushtrace.open(trace).processes[0].path).blocks()
    assert not any(core.find_records(block.data).has_unwritten for block in blocks)
    assert kept_bytes(trace) == 0


@pytest.mark.parametrize("how", [{"ring_size": 64 * KIB}, {"capture_range": "late"}], ids=str)
def test_code_outlasts_what_is_not_recorded(fake: Fake, env: dict[str, object], how: dict) -> None:
    steps = ["open", "load=large", "launch=300", "push=late", "launch=1", "report"]
    trace = succeeded(fake.capture("script", *steps, env=env, **how))
    assert codes_in(trace) == {"large": CODES["large"]}


def test_calls_select_kernels_and_trim_keeps_theirs(with_code: Path, run: Run, tmp_path: Path) -> None:
    second_launch = [call.number for call in pushtrace.open(with_code).calls() if call.kernel == "large"][-1]
    assert codes_in(with_code, calls=range(second_launch, second_launch + 1)) == {"large": CODES["large"]}
    assert run("trim", with_code, "-o", tmp_path, "--calls", second_launch).status == 0
    assert codes_in(tmp_path) == {"large": CODES["large"]}
    assert kept_bytes(tmp_path) == len(CODES["large"])


def test_redaction_leaves_no_code(with_code: Path, run: Run, tmp_path: Path) -> None:
    assert run("trim", with_code, "-o", tmp_path, "--redact").status == 0
    everything = b"".join(
        body for _, _, body in RecordFile(pushtrace.open(tmp_path).processes[0].path).records()
    )
    assert not any(code[:32] in everything for code in CODES.values())
    result = run("sass", "show", tmp_path)
    assert result.status == 2
    assert "it is redacted" in result.stderr


@pytest.mark.usefixtures("nvdisasm")
def test_it_reads_as_its_cubin_does(with_code: Path, run: Run) -> None:
    recorded, compiled = (
        [each | {"arch": None, "origin": None} for each in run("sass", "show", path, *options).documents]
        for options in [("--kernel", "axpy", "--json")]
        for path in (with_code, HOPPER)
    )
    assert recorded == compiled
    assert len(recorded) * 16 == len(AXPY)


def test_another_architecture_or_name_is_refused(with_code: Path, run: Run) -> None:
    assert "has code for sm_90a, not for ampere" in run("sass", "show", with_code, "--arch", "ampere").stderr
    assert "choose from small, large" in run("sass", "show", with_code, "--kernel", "gemm").stderr


@pytest.mark.parametrize("cubin", sorted(FIXTURES.glob("*.cubin")), ids=lambda path: path.stem)
def test_a_kernels_end_is_found_among_others(cubin: Path) -> None:
    codes = [kernel.code for kernel in read_kernels(cubin)]
    assert [kernel_size(code + b"".join(codes)) for code in codes] == list(map(len, codes))


def test_an_endless_loop_is_no_end() -> None:
    branch = next(each for each in reversed(words_of(AXPY)) if each != NOP)
    loop = word_bytes(with_control(branch, Control(stall=5)))
    assert kernel_size(loop + AXPY) == len(loop + AXPY)
    assert kernel_size(loop + word_bytes(NOP) * 7 + AXPY) == 128
    assert kernel_size(AXPY[:64]) is None


@pytest.mark.usefixtures("nvdisasm")
def test_a_kernel_whose_code_is_missing_denies_the_all_clear(past_the_bound: Path, run: Run) -> None:
    result = run("sass", "check", past_the_bound, "--kernel", "p", "--json")
    (report,) = result.documents
    assert (result.status, report["clean"], report["findings"]) == (2, False, [])
    assert "lacks the code of pieces" in result.stderr


def test_a_launch_that_was_seen_before_its_upload_has_its_code(tmp_path: Path) -> None:
    """The relay finds one call's channels in the order of its polling."""
    builder, semaphore = Builder("relay"), 0x9000
    call = builder.begin_launch(kernel="axpy")
    waits = streams.host_semaphore(semaphore, 1) + streams.invalidate_instructions()
    builder.entry(waits + launch_commands(7), call)
    upload = streams.engine_copy(0x2_0600_0000, streams.CODE_ADDRESS, len(AXPY))
    builder.entry(upload + streams.report_semaphore(semaphore, 1), call, channel=2)
    builder.add(layout.RecordType.CODE, layout.CODE.pack(1, streams.CODE_ADDRESS) + AXPY)
    builder.end(call)
    assert codes_in(builder.write(tmp_path)) == {"axpy": AXPY}


@pytest.mark.parametrize(("static", "dynamic", "listed"), [(0, 0, 0), (256, 0, 1280), (0, 512, 1024)])
def test_a_capsules_shared_memory_is_counted_as_a_cubins_is(static, dynamic, listed):
    qmd = Qmd.from_fields("V04_00", {"SHARED_MEMORY_SIZE": 1024 + static + dynamic})
    head = hopper_head({HopperField.DYNAMIC_SHARED_BYTES: dynamic, HopperField.RESERVED_SHARED_BYTES: 1024})
    assert info_from_launch("axpy", AXPY, qmd, head).shared_bytes == listed
