"""Nsight Compute scales each value as it likes, so that one metric may be in µs here and in ms there."""

import functools
import re

_POWERS_OF_TEN = {"": 0, "n": -9, "u": -6, "µ": -6, "m": -3, "K": 3, "M": 6, "G": 9, "T": 12, "P": 15}
_TIME = re.compile(r"([nuµm]?)s(?:econd)?")
_AMOUNT = re.compile(r"([KMGTP])(byte|hz)")


@functools.lru_cache(maxsize=256)
def base_unit(unit: str) -> tuple[str, int]:
    """Nanoseconds, bytes, hertz or rates a second, and the power of ten that takes a value there."""
    (top, slash, bottom), power = unit.partition("/"), 0
    if time := _TIME.fullmatch(top):
        top, power = "ns", _POWERS_OF_TEN[time[1]] - _POWERS_OF_TEN["n"]
    elif amount := _AMOUNT.fullmatch(top):
        top, power = amount[2], _POWERS_OF_TEN[amount[1]]
    if time := _TIME.fullmatch(bottom):
        bottom, power = "s", power - _POWERS_OF_TEN[time[1]]
    return top + slash + bottom, power
