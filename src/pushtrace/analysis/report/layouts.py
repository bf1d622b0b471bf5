"""Where each method of an entry lies. A viewer that has this needs no decoder of its own."""

import bisect
from dataclasses import dataclass
from typing import NamedTuple

from pushtrace.analysis.activity import Sent
from pushtrace.hw.inline import INLINE_QMD_DATA
from pushtrace.hw.methods import ChannelDecoder, Method
from pushtrace.hw.packets import WORD, Form, decode_packets
from pushtrace.hw.qmd import Qmd
from pushtrace.model import Category
from pushtrace.model.plans import Plan, WriteStep
from pushtrace.trace.events import decoder_for

MOST_METHODS = 4096
"""Of one entry."""
_MOST_LAYOUTS = 1024
_INLINE_DATA = "LOAD_INLINE_DATA"


class Placed(NamedTuple):
    """Places are in bytes from the start of the entry."""

    method: Method
    packet: int
    form: Form | None
    """None if its packet began in an earlier entry."""
    start: int
    """Of its data. That of an immediate method is in the header."""
    size: int
    use: Category | None = None
    """Of inline data."""
    qmd_version: str | None = None
    """If its data is a QMD."""


@dataclass(eq=False)
class Layout:
    methods: list[Placed]
    is_whole: bool
    """False if the entry has more methods than these."""


def _placed(decoder: ChannelDecoder, data: bytes) -> list[Placed]:
    """Up to one packet more than `MOST_METHODS` holds."""
    position = min(decoder.pending_words * WORD, len(data))
    found = _along(decoder.feed(data[:position]), 0, None, 0)
    for packet in decode_packets(data[position:]):
        header, end = packet.header, position + WORD + len(packet.data)
        start = position + WORD * bool(header.count)
        found += _along(decoder.feed(data[position:end]), position, header.form, start)
        if len(found) > MOST_METHODS:
            break
        position = end
    return found


def _along(methods: list[Method], packet: int, form: Form | None, start: int) -> list[Placed]:
    """The words of an inline QMD become one method, as in `dump`."""
    found: list[Placed] = []
    for method in methods:
        size, is_qmd_word = len(method.data), (method.name or "").startswith(INLINE_QMD_DATA)
        if is_qmd_word and found and (found[-1].method.name or "").startswith(INLINE_QMD_DATA):
            size += found[-1].size
            version = method.qmd.version if method.qmd and len(method.qmd.data) == size else None
            found[-1] = found[-1]._replace(size=size, use="descriptor", qmd_version=version)
        else:
            found.append(Placed(method, packet, form, start, size))
        start += len(method.data)
    return found


def _layout_of(sent: Sent, decoder: ChannelDecoder) -> Layout:
    writes = [step.position for step in sent.work._plan.steps if type(step) is WriteStep]
    methods = _placed(decoder.copy(), sent.submission.data)
    for index, placed in enumerate(methods):
        method = placed.method
        if method.name == _INLINE_DATA and (count := bisect.bisect_right(writes, placed.packet)):
            use = sent.work._categories[count - 1]
            qmd = Qmd.decode(method.data, method.class_number) if use == "descriptor" else None
            methods[index] = placed._replace(use=use, qmd_version=qmd.version if qmd else None)
    return Layout(methods[:MOST_METHODS], len(methods) <= MOST_METHODS)


class Layouts:
    """Entries that share a plan of the model's have the same headers, and so can share a layout."""

    def __init__(self) -> None:
        self._known: dict[tuple[Plan, tuple[Category, ...]], Layout] = {}

    def of(self, sent: Sent) -> Layout:
        key = sent.work._plan, tuple(sent.work._categories)
        if not (layout := self._known.get(key)):
            if len(self._known) >= _MOST_LAYOUTS:
                self._known.clear()
            submission = sent.submission
            layout = self._known[key] = _layout_of(
                sent, submission._decoder or decoder_for(submission.channel)
            )
        return layout
