"""The quick form of each study on a real GPU. Its times are not judged, since other tests share the GPU."""

import json
import re
import subprocess
import sys

import pytest

from pushtrace.capture import probes
from pushtrace.sass.machine import hopper, read_machine
from tests.gpu.runs import needs_the_gpu

pytestmark = [pytest.mark.gpu, needs_the_gpu]


@pytest.fixture
def study(tmp_path):
    """A study fails by itself if any data did not arrive, or any kernel did not run."""
    if obstacle := probes.can_record():
        pytest.skip(obstacle.detail)

    def run(name):
        command = [sys.executable, "-m", "pushtrace", "study", name, "--quick", "--json", "-o", tmp_path]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if re.search(r"for sm_90, and|(nvdisasm|ptxas) was not found", done.stderr):
            pytest.skip(done.stderr)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_small_copies_go_inline_up_to_a_threshold(study, record_property):
    leaving_inline = {
        each["route"]["source"]: each["size"]
        for each in study("dma")["thresholds"]
        if each["route"]["form"] == "asynchronous" and each["below"] == "inline"
    }
    for source, size in leaving_inline.items():
        record_property(f"inline from {source} memory up to", size)
    assert leaving_inline.keys() >= {"pinned", "pageable"}


def test_a_chain_sends_less_than_its_plain_launches(study, record_property):
    rows = study("graphs")["tables"]["traffic"]
    sent = {
        row["case"]["shape"]: row["traffic"]
        for row in rows
        if (row["case"]["nodes"], row["step"]) == (200, "launch")
    }
    for shape, traffic in sent.items():
        record_property(f"{shape} bytes", traffic["bytes"])
    assert sent["plain launches"]["doorbells"] >= 200
    assert 0 < sent["chain"]["bytes"] < sent["plain launches"]["bytes"]


def test_a_kernel_is_seen_to_start_and_then_to_end(study, record_property):
    stages = study("launch")["stages"]
    for way, times in stages.items():
        record_property(f"{way} ns", times["whole_ns"])
        assert min(times["to_start_ns"], times["to_host_ns"]) > 0
    assert stages.keys() >= {"cuLaunchKernel", "cuGraphLaunch"}


def test_every_core_kernel_is_proven_and_a_short_stall_gives_a_wrong_answer(study, tmp_path):
    document = study("core")
    (proof,) = document["tables"]["proof"]
    assert proof["proven"] == proof["kernels"] == len(document["tables"]["cases"])
    assert proof["placed"] == proof["of_several_warps"]
    verdicts = {each["experiments"]: each["verdict"] for each in document["comparisons"]}
    assert verdicts["stall"] == verdicts["banks"] == "agrees"
    described = read_machine(tmp_path / "machine.json")
    assert described.latencies == hopper().latencies
    assert described.asynchronous.product_latency == hopper().asynchronous.product_latency


def test_the_model_of_the_arithmetic_is_exact(study):
    document = study("arithmetic")
    assert document["compared"] > document["different"] == 0
