"""Collects the assumptions made about unknown values, and writes one sentence for each kind."""

import enum

from pushtrace.sass.ir.cfg import offset_of

_MOST_LISTED = 12


class Assumed(enum.StrEnum):
    NOT_TAKEN = (
        "The condition is unknown at {all}, so the branch or exit is not taken (`--branch {first}=taken`)."
    )
    TAKEN = (
        "The condition is unknown at {all}, so the branch is taken, to stay in a loop, to pass a slow path "
        "or an exit, or to reach the range (`--branch {first}=not-taken`)."
    )
    DEFAULT_COUNT = "The count is unknown for the loop at {all}, so it is {count} (`--loop {first}=N`)."
    NO_RETRY = "The loop at {all} retries an atomic or a wait, which succeeds at once (`--loop {first}=N`)."
    UNTIMED_LOOP = (
        "The count is unknown for the loop at {all}, which is not wholly in the range, so it runs once and "
        "what it writes is unknown (`--loop {first}=N`)."
    )
    GUARD = "The guard is unknown at {all}, and is taken to hold."
    BASE = (
        "The address is known only in part at {all}: the rest, such as a pointer that is not given, is taken "
        "to be aligned to 256 bytes and the same in all lanes."
    )
    ADDRESS = "The address is unknown at {all}, so the access is taken to be coalesced and free of conflicts."
    NO_WAIT = "What the wait at {all} waits for is unknown or outside the range, so it succeeds at once."
    STORE_SIZE = "The tensor map is unknown at {all}, so the store is taken to be of 8 KiB."
    CONSTANT_INDEX = "The index is unknown at {all}, so the `ULDC` is taken to hit in its cache."


def listed(names: list[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


class Assumptions:
    def __init__(self) -> None:
        self.positions: dict[Assumed, set[int]] = {kind: set() for kind in Assumed}

    def sentences(self, default_loops: int | None) -> list[str]:
        offsets = {kind: list(map(offset_of, sorted(each))) for kind, each in self.positions.items() if each}
        return [
            kind.value.format(all=listed(each), first=each[0], count=default_loops)
            for kind, each in offsets.items()
        ]
