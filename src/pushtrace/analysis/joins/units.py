"""Nsight Compute scales each value as it likes, so that one metric may be in µs here and in ms there."""

import functools
import re

_TIME_POWERS = {"n": -9, "u": -6, "\N{GREEK SMALL LETTER MU}": -6, "m": -3, "": 0}
_AMOUNT_POWERS = {"": 0, "k": 3, "m": 6, "g": 9, "t": 12, "p": 15}
_TIME = re.compile(rf"([{''.join(_TIME_POWERS)}]?)s(?:econd)?")
_AMOUNT = re.compile(rf"([{''.join(_AMOUNT_POWERS)}]?)(byte|hz)")


@functools.lru_cache(maxsize=256)
def base_unit(unit: str) -> tuple[str, int]:
    """Nanoseconds, bytes, hertz or rates a second, and the power of ten that takes a value there."""
    (top, slash, bottom), power = unit.partition("/"), 0
    if time := _TIME.fullmatch(top.lower()):
        top, power = "ns", _TIME_POWERS[time[1]] - _TIME_POWERS["n"]
    elif amount := _AMOUNT.fullmatch(top.lower()):
        top, power = amount[2], _AMOUNT_POWERS[amount[1]]
    if time := _TIME.fullmatch(bottom.lower()):
        bottom, power = "s", power - _TIME_POWERS[time[1]]
    return top + slash + bottom, power
