"""Seeded generators of commands, well formed or not."""

from hypothesis import settings
from hypothesis import strategies as st

from tests import streams

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)

word = st.integers(0, 0xFFFF_FFFF)
_subchannel = st.integers(0, 7)
_offset = st.sampled_from([0, 0x5C, 0x180, 0x188, 0x1B0, 0x1B4, 0x2B4, 0x318, 0x400, 0x3800, 0x3FFC])
_values = st.lists(word | st.sampled_from([0, 1, 0x41, 0xCBC0, 0xC8B5]), max_size=6)
_form = st.sampled_from([streams.incrementing, streams.non_incrementing, streams.increment_once])

method_packet = st.one_of(
    st.builds(
        lambda form, sub, offset, values: form(sub, offset, *values), _form, _subchannel, _offset, _values
    ),
    st.builds(streams.immediate, _subchannel, _offset, st.integers(0, 0x1FFF)),
)
well_formed = st.lists(method_packet, max_size=12).map(b"".join)
anything = st.lists(method_packet | word.map(streams.words), max_size=12).map(b"".join)
