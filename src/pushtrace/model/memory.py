"""The GPU memory that commands have written, as far as its content is known."""

from bisect import bisect_left, bisect_right, insort


class Memory:
    """Disjoint extents. Launches write the same few places again and again, which costs one look-up."""

    def __init__(self) -> None:
        self.extents: dict[int, bytes] = {}
        """By their first address. Change it only through the methods, or by a value of the same length."""
        self._starts: list[int] = []

    def write(self, address: int, data: bytes) -> None:
        start = address if address in self.extents else self.start_of(address)
        if start is not None:
            old, offset = self.extents[start], address - start
            if offset + len(data) <= len(old):
                self.extents[start] = old[:offset] + data + old[offset + len(data) :]
                return
        if data:
            self.forget(address, len(data))
            self._add(address, data)

    def start_of(self, address: int) -> int | None:
        """The first address of the extent that holds this one."""
        index = bisect_right(self._starts, address) - 1
        if index >= 0 and address - (start := self._starts[index]) < len(self.extents[start]):
            return start
        return None

    def read(self, address: int, size: int) -> bytes:
        """Short if the known bytes end first."""
        found = b""
        while len(found) < size and (start := self.start_of(at := address + len(found))) is not None:
            found += self.extents[start][at - start : address + size - start]
        return found

    def forget(self, address: int, size: int) -> list[int]:
        """Returns the starts of the extents that began in the range."""
        if size <= 0:
            return []
        self._split(address)
        self._split(address + size)
        first, last = bisect_left(self._starts, address), bisect_left(self._starts, address + size)
        gone = self._starts[first:last]
        del self._starts[first:last]
        for start in gone:
            del self.extents[start]
        return gone

    def _split(self, address: int) -> None:
        start = self.start_of(address)
        if start is not None and start != address:
            old = self.extents[start]
            self.extents[start] = old[: address - start]
            self._add(address, old[address - start :])

    def _add(self, address: int, data: bytes) -> None:
        self.extents[address] = data
        insort(self._starts, address)
