"""The notation of a listing, which `sass show` writes and `sass asm` reads. docs/sass.md describes it."""

import functools
import re

from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin.control import COUNTERS, LONGEST_STALL, REUSE_SLOTS, Control, set_bits

_COUNTER, _SLOT = f"[0-{COUNTERS - 1}]", f"[0-{REUSE_SLOTS - 1}]"
_ITEM = re.compile(rf"s[0-9]{{1,2}}|y|[wr]{_COUNTER}|b{_COUNTER}+|u{_SLOT}+")
_ITEMS = f"s0 to s{LONGEST_STALL}, y, w0 to w5, r0 to r5, b with digits 0 to 5, or u with digits 0 to 2"
_FLOAT = re.compile(r"(?<= )[-+]?(?:\d[\d.]*(?:e[-+]?\d+)?|INF|[QS]?NAN)(?= |,|$)")
_IMMEDIATE_SHIFT, _IMMEDIATE_BITS = 32, 32
SHAPE_DIRECTIVES = {"reqntid": "block", "maxntid": "largest_block", "reqnctapercluster": "cluster"}
"""PTX's names for the launches that a kernel allows, with the members of `KernelInfo` that hold them."""


def _digits(letter: str, mask: int) -> str:
    return letter + "".join(map(str, set_bits(mask))) if mask else ""


def _mask(digits: str) -> int:
    return sum({1 << int(digit) for digit in digits})


@functools.lru_cache(maxsize=1 << 16)
def format_control(control: Control, *, with_reuse: bool = False) -> str:
    """Format control fields as in `[s4  y w0 r1 b25   ]`. The instruction's text usually shows reuse."""
    write = "" if control.write_counter is None else f"w{control.write_counter}"
    read = "" if control.read_counter is None else f"r{control.read_counter}"
    masks = f"{_digits('b', control.wait_mask)} {_digits('u', control.reuse * with_reuse)}".strip()
    return f"[s{control.stall:<2} {'y' * control.yields:1} {write:2} {read:2} {masks:7}]"


def parse_control(text: str) -> Control:
    """Parse the text between the brackets, whose items may come in any order."""
    items: dict[str, str] = {}
    for item in text.split():
        if not _ITEM.fullmatch(item) or (item[0] == "s" and int(item[1:]) > LONGEST_STALL):
            raise PushtraceError(f"{item!r} is no control field: write {_ITEMS}")
        if item[0] in items:
            raise PushtraceError(f"{item[0]} is given twice in [{text}]: keep one")
        items[item[0]] = item[1:]
    if "s" not in items:
        raise PushtraceError(f"[{text}] has no stall: add one, such as s4")
    write, read = (int(items[letter]) if letter in items else None for letter in "wr")
    wait, reuse = (_mask(items.get(letter, "")) for letter in "bu")
    return Control(int(items["s"]), "y" in items, write, read, wait, reuse)


def label_of(offset: int) -> str:
    return f".L_{offset:04x}"


def immediate_of(word: int) -> int:
    """Return the bits in which an instruction keeps its 32-bit number, if it has one."""
    return word >> _IMMEDIATE_SHIFT & (1 << _IMMEDIATE_BITS) - 1


def with_nan_bits(text: str, word: int) -> str:
    """nvdisasm prints all NaNs alike, so give their bits. Two floats are an immediate's halves."""
    floats = list(_FLOAT.finditer(text)) if "NAN" in text else []
    for index, match in enumerate(reversed(floats)):
        if "NAN" in match[0]:
            width = _IMMEDIATE_BITS // len(floats)
            bits = immediate_of(word) >> index * width & (1 << width) - 1
            text = f"{text[: match.start()]}{bits:#x} /*{match[0]}*/{text[match.end() :]}"
    return text


def control_json(control: Control) -> dict[str, object]:
    return {
        "stall": control.stall,
        "yield": control.yields,
        "write_counter": control.write_counter,
        "read_counter": control.read_counter,
        "wait": list(control.wait),
        "reuse": control.reuse,
    }
