"""Every entry is recorded with its bytes, wherever the rings are and however they are filled."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from tests.capture.checks import assert_same_entries, faithful, unharmed
from tests.fake.runner import Fake


@pytest.mark.address_sanitizer
def test_a_common_workload(fake: Fake, mode: str) -> None:
    capture = faithful(fake, "workload", mode=mode)
    assert len(capture.process.channels) == 20
    assert all(each.call for each in capture.recording.submissions())


def test_stats_agree_with_the_gpu(fake: Fake, mode: str) -> None:
    run = fake.record("workload", mode=mode)
    command = [sys.executable, "-m", "pushtrace", "stats", run.path, "--json"]
    stats = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert stats["entries"] == len(run.log.entries)
    assert stats["bytes"] == sum(len(each.data) for each in run.log.entries)
    assert (stats["mode"], stats["lost"], stats["complete"]) == (mode, 0, True)
    assert {row["api"]: row["entries"] for row in stats["calls"] if row["entries"]} == Counter(
        each.tag.api for each in run.log.entries
    )
    if mode != "relay":
        assert stats["doorbells"] == len(run.log.entries)


def test_no_address_stride_or_length_is_assumed(fake: Fake, mode: str) -> None:
    layout = {
        "FAKE_BASE": 0x37_4000_0000,
        "FAKE_RING_ENTRIES": 2048,
        "FAKE_RING_GAP": 0x7000,
        "FAKE_FIRST_CHANNEL": 0,
        "FAKE_COMPUTE_CHANNELS": 3,
        "FAKE_COPY_CHANNELS": 2,
    }
    channels = faithful(fake, "workload", mode=mode, env=layout).process.channels
    assert [channel.ring_entries for channel in channels] == [2048] * 5
    assert channels[0].token == 0


@pytest.mark.parametrize("ring_entries", [512, 1024])
@pytest.mark.thread_sanitizer
def test_ring_wrap(fake: Fake, mode: str, ring_entries: int) -> None:
    capture = faithful(fake, "launches", 2200, 1, mode=mode, env={"FAKE_RING_ENTRIES": ring_entries})
    assert len(capture.sent_by("cuLaunchKernel")) == 2200


@pytest.mark.address_sanitizer
def test_several_entries_behind_one_doorbell_across_the_wrap(fake: Fake, mode: str) -> None:
    quirks = {"FAKE_SPLIT_PACKETS": 1, "FAKE_CONTROL_ENTRIES": 1, "FAKE_RING_ENTRIES": 512}
    launches = faithful(fake, "launches", 600, 1, mode=mode, env=quirks).calls("cuLaunchKernel")
    assert [[bool(each.data) for each in call.submissions] for call in launches] == [
        [False, True, True]
    ] * 600
    if mode != "relay":
        doorbells = Counter(each.doorbell for call in launches for each in call.submissions)
        assert list(doorbells.values()) == [3] * 600


def test_a_packet_that_spans_entries_decodes_as_if_whole(fake: Fake, mode: str) -> None:
    def methods(env: dict[str, int]) -> list[tuple[str, int]]:
        (call,) = faithful(fake, "launches", 1, 1, mode=mode, env=env).calls("cuLaunchKernel")
        assert len(call.submissions) == 1 + len(env)
        sent = [method for each in call.submissions for method in each.methods if method.name != "NOP"]
        return [(method.name, value) for method in sent for value in method.values]

    whole = methods({})
    assert "SEND_PCAS_A" in dict(whole)
    assert methods({"FAKE_SPLIT_PACKETS": 1}) == whole


def test_an_extended_base_applies_to_later_entries(fake: Fake, mode: str) -> None:
    capture = faithful(fake, "workload", mode=mode, env={"FAKE_PUSHBUFFER_BASE": 0x3000_0000_0000})
    assert {each.address >> 40 for each in capture.recording.submissions() if each.data} == {0x30}


def test_each_channel_is_rung_with_its_own_token(fake: Fake, mode: str) -> None:
    assert faithful(fake, "launches", 10, 8, "lockstep", mode=mode).run.log.sweeps == 0


def test_commands_are_copied_before_the_gpu_hears_of_them(fake: Fake, mode: str) -> None:
    capture = faithful(fake, "launches", 150, 2, "lockstep", mode=mode, env={"FAKE_SCRIBBLE": 1})
    assert len(capture.sent_by("cuLaunchKernel")) == 300


def test_trap_finds_entries_that_a_busy_channel_took_before_the_doorbell(fake: Fake) -> None:
    capture = faithful(fake, "launches", 20, 2, mode="trap", env={"FAKE_EARLY_FETCH": 1})
    assert len(capture.sent_by("cuLaunchKernel")) == 40


def test_128_channels_in_several_mappings(fake: Fake, mode: str) -> None:
    layout = {"FAKE_COMPUTE_CHANNELS": 116, "FAKE_RING_ENTRIES": 4096}
    capture = faithful(fake, "launches", 3, 116, mode=mode, env=layout)
    assert len(capture.process.channels) == 128
    assert len({each.channel.number for each in capture.sent_by("cuLaunchKernel")}) == 116


def test_the_same_token_on_two_gpus(fake: Fake, mode: str) -> None:
    capture = faithful(fake, "two_gpus", mode=mode, env={"FAKE_GPUS": 2})
    launches = capture.sent_by("cuLaunchKernel")
    assert len({each.channel.token for each in launches}) == 1
    assert Counter(each.channel.gpu for each in launches) == {0: 20, 1: 27}
    assert [(gpu.index, gpu.name) for gpu in capture.process.gpus] == [
        (0, "Fake H100 #0"),
        (1, "Fake H100 #1"),
    ]


@pytest.mark.parametrize("store", ["rex", "disp8", "disp32", "sib", "r12", "r13", "imm32", "movnti"])
@pytest.mark.address_sanitizer
def test_trap_decodes_the_store(fake: Fake, store: str) -> None:
    capture = faithful(fake, "launches", 2, 3, "lockstep", mode="trap", env={"FAKE_STORE": store})
    assert capture.run.log.sweeps == 0


def test_a_store_that_cannot_be_decoded_is_never_a_silent_loss(fake: Fake, mode: str) -> None:
    capture = unharmed(fake, "workload", mode=mode, env={"FAKE_STORE": "exotic"})
    if capture.recording.lost == 0:
        assert_same_entries(capture)
    else:
        assert capture.process.notes
