"""The architectures whose instructions have the control fields of `cubin/control.py`, and their names."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from pushtrace.errors import PushtraceError

WARP_SIZE = 32
FAMILIES = {
    "turing": (75,),
    "ampere": (80, 86, 87, 88),
    "ada": (89,),
    "hopper": (90,),
    "blackwell": (100, 101, 103, 107, 110, 120, 121),
}
KNOWN_SMS = tuple(sm for family in FAMILIES.values() for sm in family)
KNOWN_RANGE = f"sm_{KNOWN_SMS[0]} to sm_{KNOWN_SMS[-1]}"

ARCH_OF_COMPUTE_CLASS = {
    0xC5C0: "sm_75",
    0xC6C0: "sm_80",
    0xC7C0: "sm_86",
    0xC9C0: "sm_89",
    0xCBC0: "sm_90a",
    0xCDC0: "sm_100a",
    0xCEC0: "sm_120a",
}
"""With the suffix that admits every instruction of the GPU, since bare code does not say which it needs."""

_NAME = re.compile(r"(?:sm_?)?([0-9]{2,3})([af]?)")


def sm_of(arch: str) -> int:
    """Return the architecture's number, which is 90 for both sm_90 and sm_90a."""
    return int(arch.removeprefix("sm_").rstrip("af"))


def listed(archs: Iterable[str]) -> str:
    return ", ".join(sorted(set(archs), key=lambda arch: (sm_of(arch), arch)))


class Targets(NamedTuple):
    """The architectures that `--arch` selects."""

    sms: tuple[int, ...] = KNOWN_SMS
    suffix: str = ""

    @property
    def only(self) -> str | None:
        """The architecture's name, unless there are several."""
        return f"sm_{self.sms[0]}{self.suffix}" if len(self.sms) == 1 else None

    def include(self, arch: str) -> bool:
        return sm_of(arch) in self.sms and arch.endswith(self.suffix)


def parse_targets(text: str) -> Targets:
    """sm_90 includes sm_90a, but not the other way round."""
    if family := FAMILIES.get(text.lower()):
        return Targets(family)
    match = _NAME.fullmatch(text.lower())
    if not match or int(match[1]) not in KNOWN_SMS:
        raise PushtraceError(
            f"{text!r} is not a known architecture: choose from {KNOWN_RANGE}, or {', '.join(FAMILIES)}"
        )
    return Targets((int(match[1]),), "a" * (match[2] == "a"))
