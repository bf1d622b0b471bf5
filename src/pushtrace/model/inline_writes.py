"""Gathering the data that a channel carries in its commands, which may span packets and segments."""

from dataclasses import dataclass, field

from pushtrace.hw.packets import WORD
from pushtrace.hw.qmd import ALIGNMENT, LARGE_SIZE, SMALL_SIZE
from pushtrace.model.descriptors import DescriptorReader
from pushtrace.model.plans import (
    Draft,
    Flaw,
    Index,
    Lines,
    ReleaseStep,
    SignalStep,
    TransferStep,
    UnresolvedStep,
    WriteStep,
)

_INLINE_SIZE_384 = 1 << 30
_QMD_POINTER_UPPER_MASK = 0x1FF


@dataclass
class _Open:
    """A write that still lacks data. Its indexes are those of the current draft."""

    step: WriteStep
    length: Index
    missing: int
    pieces: list[Index] = field(default_factory=list)
    release: ReleaseStep | None = None


class InlineWrites:
    def __init__(self) -> None:
        self._open: _Open | None = None
        self._qmd: list[Index] = []
        """The words of an inline QMD so far."""
        self._spare_bytes = 0
        """How much more data may follow a finished write: lines need not be whole words."""
        self.is_lost = False
        """A write may have been opened in commands that are missing."""

    @property
    def is_idle(self) -> bool:
        return self._open is None and not self._qmd and not self.is_lost

    @property
    def missing_bytes(self) -> int:
        return self._open.missing if self._open else 0

    def launch(self, draft: Draft, position: int, reader: DescriptorReader, is_tiled: bool) -> bool:
        """False if the registers that it needs were never set."""
        self.interrupt(draft)
        lower, length = draft.register("OFFSET_OUT"), draft.register("LINE_LENGTH_IN")
        if lower is None or length is None:
            self.is_lost = True
            return False
        count = draft.register("LINE_COUNT")
        line_count, line_bytes = 1 if count is None else draft.steering(count), draft.steering(length)
        size, upper = line_bytes * line_count, draft.register_or_zero("OFFSET_OUT_UPPER")
        step = WriteStep(position, upper, lower, 0, size, 0, reader, is_tiled=is_tiled)
        if count is not None and line_count > 1:
            step.lines = Lines(count, None if is_tiled else draft.register_or_zero("PITCH_OUT"))
        self._spare_bytes = -line_bytes % WORD * line_count // WORD * WORD
        self._open = _Open(step, length, size) if size else None
        return True

    def then_release(self, draft: Draft) -> None:
        """The release that was just planned happens only once the data is there."""
        if self._open and type(release := draft.steps[-1]) is ReleaseStep:
            self._open.release = release
            draft.steps.pop()

    def load(self, draft: Draft, packet: int, start: int, size: int, immediate: int | None) -> None:
        """LOAD_INLINE_DATA. It accounts for the bytes."""
        in_segment, write = size if immediate is None else 0, self._open
        taken = min(size, write.missing) if write else 0
        if write:
            if immediate is None:
                write.pieces.append(draft.run(start, taken))
            else:
                write.pieces.append(draft.constant(immediate.to_bytes(WORD, "little")[:taken]))
            write.missing -= taken
            taken += -taken % WORD
            write.step.words_bytes += min(taken, in_segment)
            if not write.missing:
                write.step.data = draft.joined(write.pieces)
                self._close(draft, write, write.step)
        if (excess := size - taken) > 0:
            draft.bytes["unknown"] += min(excess, in_segment)
            self._spare_bytes -= excess
            if self._spare_bytes < 0 and not self.is_lost:
                message = f"{excess:,} bytes of LOAD_INLINE_DATA go beyond what any LAUNCH_DMA announced"
                draft.flaws.append(Flaw(packet, "packet", message))

    def feed_from_macro(self, draft: Draft) -> None:
        if (write := self._open) and not write.pieces:
            step = write.step
            fill = TransferStep(
                step.position, "inline", (step.upper, step.lower), None, write.length, 1, step.lines
            )
            fill.is_linear = not step.is_tiled
            self._close(draft, write, fill)

    def _close(self, draft: Draft, write: _Open, step: WriteStep | TransferStep) -> None:
        draft.steps += [step, write.release] if write.release else [step]
        self._open = None

    def interrupt(self, draft: Draft) -> None:
        """The engine is given other work, so no more data will come."""
        if write := self._open:
            message = f"an inline write of {write.step.size:,} bytes lacks its last {write.missing:,}"
            draft.flaws.append(Flaw(write.step.position, "packet", message))
            draft.bytes["unknown"] += write.step.words_bytes
        self._open, self._spare_bytes, self.is_lost = None, 0, False

    def load_qmd(self, draft: Draft, packet: int, index: int, word: Index, reader: DescriptorReader) -> None:
        """LOAD_INLINE_QMD_DATA. With its last word, the QMD is stored and scheduled."""
        del self._qmd[index:]
        if len(self._qmd) < index:
            return
        self._qmd.append(word)
        control = draft.steering(draft.register_or_zero("SET_INLINE_QMD_ADDRESS_A"))
        size = LARGE_SIZE if control & _INLINE_SIZE_384 else SMALL_SIZE
        if len(self._qmd) * WORD < size:
            return
        data, self._qmd = draft.joined(self._qmd), []
        if (lower := draft.register("SET_INLINE_QMD_ADDRESS_B")) is None:
            draft.steps.append(UnresolvedStep(packet, "an inline QMD whose address earlier commands set"))
            return
        pointer = (control & _QMD_POINTER_UPPER_MASK) << 32 | draft.steering(lower)
        halves = map(draft.constant, divmod(pointer * ALIGNMENT, 1 << 32))
        draft.steps.append(WriteStep(packet, next(halves), next(halves), data, size, 0, reader))
        draft.steps.append(SignalStep(packet, draft.constant(pointer), "INVALIDATE_COPY_SCHEDULE", reader))

    def end_segment(self, draft: Draft) -> None:
        """Account for the data of an unfinished write, whose use is not known yet."""
        if write := self._open:
            is_qmd = write.step.reader.may_be_qmd(write.step.size)
            draft.bytes["descriptor" if is_qmd else "payload"] += write.step.words_bytes
            write.step.words_bytes = 0

    def carry(self, old: Draft, new: Draft) -> None:
        """Turn what is unfinished into constants of the next segment's plan."""

        def word(index: Index) -> Index:
            return new.constant(old.steering(index))

        self._qmd = [new.constant(old.content(index)) for index in self._qmd]
        if not (write := self._open):
            return
        step = write.step
        write.pieces = [new.constant(b"".join(map(old.content, write.pieces)))] if write.pieces else []
        step.position, step.upper, step.lower, write.length = (
            0,
            word(step.upper),
            word(step.lower),
            word(write.length),
        )
        if lines := step.lines:
            step.lines = Lines(
                word(lines.count_index), None if lines.dst_pitch is None else word(lines.dst_pitch)
            )
        if release := write.release:
            release.position, release.value = 0, word(release.value)
            release.upper, release.lower = word(release.upper), word(release.lower)
