import json

from hypothesis import given

from pushtrace.hw.methods import ChannelDecoder
from pushtrace.views.methods import method_json, method_lines
from tests import streams
from tests.hw.strategies import anything, seeded
from tests.streams import COMPUTE, QMD_ADDRESS, hopper_qmd, incrementing


def decode(stream):
    return ChannelDecoder.for_arch("hopper").feed(stream)


def text(stream):
    return [" ".join(line.split()) for line in method_lines(decode(stream))]


def test_lines_say_engine_name_value_and_fields():
    stream = (
        incrementing(COMPUTE, 0, 0xCBC0) + incrementing(COMPUTE, 0x188, 0x7F18) + incrementing(3, 0x200, 5)
    )
    assert text(stream + streams.words(0x00010030, streams.RESERVED_HEADER)) == [
        "1 host 0000 SET_OBJECT 0000cbc0 NVCLASS=HOPPER_COMPUTE_A ENGINE=0",
        "1 compute 0188 OFFSET_OUT_UPPER 00007f18",
        "3 unbound 0200 (unknown) 00000005",
        "- control SET_SUBDEVICE_MASK 00010030 VALUE=3",
        "- control (reserved header) c0000000",
    ]


def test_bits_outside_the_fields_show():
    assert text(incrementing(COMPUTE, 0x188, 0x8000_0001))[0].endswith("VALUE=1 UNKNOWN_BITS=0x80000000")


def test_long_data_is_folded_in_text_but_not_in_json():
    stream = streams.non_incrementing(COMPUTE, streams.LOAD_INLINE_DATA, *range(1000))
    assert text(stream) == [
        "1 compute 01b4 LOAD_INLINE_DATA 00000000 00000001 00000002 00000003 ... (4,000 B)"
    ]
    assert method_json(decode(stream)[0])["values"] == list(range(1000))


def test_a_run_of_words_with_fields_shows_each():
    first, second = text(streams.non_incrementing(COMPUTE, streams.SEND_SIGNALING_PCAS2_B, 2, 7))
    assert "PCAS_ACTION=SCHEDULE" in first
    assert "PCAS_ACTION=DECREMENT_DEPENDENCE" in second


def test_a_qmd_follows_its_method_with_every_nonzero_field():
    qmd = hopper_qmd(bank=streams.BANK_ADDRESS, **{"UNKNOWN_BITS(4)": 1})
    stream = streams.inline_write(QMD_ADDRESS, qmd.encode()) + streams.schedule(QMD_ADDRESS)
    method, title, *fields, _ = text(stream)[6:]
    assert "SEND_PCAS_A" in method
    assert title == "QMD V04_00 GRID_CTA: grid (7, 3, 2), block (96, 1, 1)"
    assert {pair.partition("=")[0] for pair in " ".join(fields).split()} == qmd.nonzero_fields.keys()
    assert method_json(decode(stream)[6])["qmd"]["grid"] == [7, 3, 2]


def test_an_inline_qmd_folds_into_one_line():
    lines = text(streams.inline_qmd(QMD_ADDRESS, hopper_qmd(QMD_TYPE="GRID_NULL")) * 2)
    assert lines[2].startswith("1 compute 0320 LOAD_INLINE_QMD_DATA(0..95) ")
    assert lines[2].endswith("(384 B)")
    assert lines[3] == "QMD V04_00 GRID_NULL: runs no kernel"
    assert lines[: len(lines) // 2] == lines[len(lines) // 2 :]


@seeded
@given(anything)
def test_any_stream_gives_lines_of_the_same_shape(stream):
    methods = decode(stream)
    assert all(line.startswith("> ") and line.isprintable() for line in method_lines(methods, "> "))
    for document in json.loads(json.dumps([method_json(method) for method in methods])):
        shape = [type(document[key]) for key in ("subchannel", "offset", "values", "fields")]
        assert shape == [int, int, list, dict]
        assert document["name"] is None or document["name"].isupper()
