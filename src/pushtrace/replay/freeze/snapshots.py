"""The GPU's memory at a stop. Only the pieces that have changed and are not zero are copied to disk."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pushtrace.capsule.blobs import MOST_THREADS, BlobWriter, data_file
from pushtrace.capsule.folder import overlay
from pushtrace.capsule.manifest import LARGEST_BLOB, Extent
from pushtrace.capsule.ranges import Ranges
from pushtrace.replay.freeze.program import PIECE_BYTES, StoppedProgram
from pushtrace.trace.columns import I64, U64, Columns, Mask, lookup

_ZEROS = -1


class _Pieces(Columns):
    start: I64
    end: I64
    hash: U64
    file: I64
    """It is `_ZEROS` for a piece that has no other byte."""
    offset: I64


class Snapshot:
    """It keeps what earlier snapshots knew of memory that has since been unmapped, as a replay would."""

    def __init__(
        self, writer: BlobWriter, pieces: _Pieces | None = None, whole: list[Extent] | None = None
    ) -> None:
        """`whole` is all of its content, for a snapshot that shares none with an earlier one."""
        self._writer, self.pieces, self._whole = writer, _Pieces() if pieces is None else pieces, whole

    def extents(self, within: Ranges) -> list[Extent]:
        """All that is not zero, for a capsule."""
        if self._whole is not None:
            return self._whole
        stored = self.pieces[self.pieces.file != _ZEROS]
        return self._writer.write_ranges(Ranges(stored.start, stored.end) & within, self.read)

    def read(self, addresses: range) -> bytearray:
        found, pieces = bytearray(len(addresses)), self.pieces
        rows = slice(
            pieces.end.searchsorted(addresses.start, "right"), pieces.start.searchsorted(addresses.stop)
        )
        for piece in pieces[rows].tuples():
            if piece.file != _ZEROS:
                with data_file(self._writer.folder, piece.file).open("rb", buffering=0) as file:
                    data = os.pread(file.fileno(), piece.end - piece.start, piece.offset)
                overlay(found, addresses, piece.start, data)
        return found

    def rows_like(self, pieces: _Pieces) -> tuple[np.ndarray, Mask]:
        """For each of these pieces, our own at the same place, and whether that has the same content."""
        own = self.pieces
        rows = np.where((rows := own.start.searchsorted(pieces.start)) < len(own), rows, -1)
        is_there = (lookup(own.start, rows, -1) == pieces.start) & (lookup(own.end, rows, -1) == pieces.end)
        return rows, is_there & (lookup(own.hash, rows, 0) == pieces.hash)

    def changed_since(self, earlier: "Snapshot") -> Ranges:
        """The whole pieces that differ. Memory that was not mapped then counts as zero."""
        pieces, known = self.pieces, earlier.pieces[earlier.pieces.file != _ZEROS]
        stays_zero = (pieces.file == _ZEROS) & ~Ranges(known.start, known.end).meets(pieces.start, pieces.end)
        differs = ~earlier.rows_like(pieces)[1] & ~stays_zero
        return Ranges(pieces.start[differs], pieces.end[differs])

    def differences(self, earlier: "Snapshot", within: Ranges, unit: int) -> Ranges:
        """Narrow these ranges to the aligned units of bytes that differ."""
        starts = [np.empty(0, np.int64)]
        for part in within.rounded_out(unit).pieces(LARGEST_BLOB):
            now, then = (np.frombuffer(each.read(part), np.uint8) for each in (self, earlier))
            starts.append(part.start + np.flatnonzero((now != then).reshape(-1, unit).any(axis=1)) * unit)
        return Ranges(np.concatenate(starts), np.concatenate(starts) + unit) & within

    def next(self, program: StoppedProgram, mapped: Ranges) -> "Snapshot":
        """Take a snapshot of these addresses. The program must be held."""
        starts, ends = mapped.cut(PIECE_BYTES)
        digests = program.digests(starts, ends)
        pieces = _Pieces.of(start=starts, end=ends, hash=digests.hashes, file=_ZEROS)
        rows, is_same = self.rows_like(pieces)
        pieces.rows[is_same] = self.pieces.rows[rows[is_same]]
        saved = self._save(program, pieces.rows, np.flatnonzero(~is_same & ~digests.is_zero))
        every = _Pieces.concatenate([pieces, self.pieces[~mapped.meets(self.pieces.start, self.pieces.end)]])
        return Snapshot(self._writer, every[np.argsort(every.start)], None if len(self.pieces) else saved)

    def _save(self, program: StoppedProgram, pieces: np.ndarray, chosen: np.ndarray) -> list[Extent]:
        """Write these pieces to new files, and note in `pieces` where they went."""
        saved: list[Extent] = []
        self._writer.begin_new_files()
        with ThreadPoolExecutor(MOST_THREADS) as pool:
            for run, data in program.copies(pieces["start"][chosen], pieces["end"][chosen]):
                rows = chosen[run]
                starts, ends = Ranges(pieces["start"][rows], pieces["end"][rows]).cut(LARGEST_BLOB)
                parts = np.split(np.frombuffer(data, np.uint8), np.cumsum(ends - starts)[:-1])
                blobs = list(pool.map(self._writer.write_one, (part.data for part in parts)))
                saved += map(Extent, starts.tolist(), blobs)
                extent = starts.searchsorted(pieces["start"][rows], "right") - 1
                pieces["file"][rows] = np.array([each.file for each in blobs])[extent]
                offsets = np.array([each.offset for each in blobs])
                pieces["offset"][rows] = offsets[extent] + pieces["start"][rows] - starts[extent]
        self._writer.begin_new_files()
        return saved
