"""Numbers with their units."""

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
_SIZES = ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"))
_DURATIONS = ((10**9, "s"), (10**6, "ms"), (10**3, "µs"))
_LARGEST_EXACT_SIZE = 9999
_ROUNDS_TO_ONE = 0.9995


def size(count: int) -> str:
    if count > _LARGEST_EXACT_SIZE:
        unit, name = next(pair for pair in _SIZES if count >= pair[0])
        return f"{count // unit:,} {name}" if count % unit == 0 else f"{count / unit:,.1f} {name}"
    return f"{count:,} B"


def duration(nanoseconds: int) -> str:
    for unit, name in _DURATIONS:
        if nanoseconds >= unit:
            return f"{nanoseconds / unit:,.1f} {name}"
    return f"{nanoseconds} ns"


def duration_between(least_ns: int, most_ns: int) -> str:
    """Write a time that is known only within bounds: `1.2 ms to 3.4 ms`."""
    least, most = duration(least_ns), duration(most_ns)
    return most if least == most else f"{least} to {most}" if least_ns else f"at most {most}"


def exact_size(count: int) -> str:
    """Write a size in the largest unit that divides it: `24 KiB`, but `24,577 B`."""
    whole = (f"{count // unit} {name}" for unit, name in _SIZES if count and not count % unit)
    return next(whole, f"{count:,} B")


def _three_digits(value: float) -> str:
    decimals = sum(abs(value) < _ROUNDS_TO_ONE * power for power in (100, 10, 1))
    return f"{value:,.{decimals}f}"


def measured_duration(nanoseconds: float) -> str:
    """Write a time to three digits: `8.41 µs`, `273 µs`. It may be negative."""
    for unit, name in _DURATIONS:
        if abs(nanoseconds) >= unit * _ROUNDS_TO_ONE:
            return f"{_three_digits(nanoseconds / unit)} {name}"
    return f"{nanoseconds:.0f} ns"


def round_duration(nanoseconds: float) -> str:
    """Write a time without trailing zeros, as on a plot's axis: `2 µs`."""
    unit, name = next((each for each in _DURATIONS if nanoseconds >= each[0]), (1, "ns"))
    return f"{nanoseconds / unit:g} {name}"


def bandwidth(bytes_per_s: float) -> str:
    unit, name = _SIZES[0] if bytes_per_s >= GIB else _SIZES[1]
    return f"{_three_digits(bytes_per_s / unit)} {name}/s"


def percent(part: float, whole: float) -> str:
    return f"{part / (whole or 1):.1%}"


def moment(time_ns: int, start_ns: int) -> str:
    return f"{(time_ns - start_ns) / 1e6:.3f} ms"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
