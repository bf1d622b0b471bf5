"""Reading a recorded call, whose signature comes from the file and may lack what is asked for."""

from pushtrace.trace.events import Call

Sizes = tuple[int, ...]
"""A grid and a block."""

_SIZES = tuple(f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz")


def plain_name(api: str) -> str:
    """`cuMemAlloc` for `cuMemAlloc_v2`: without the suffixes for versions and per-thread streams."""
    return api.partition("_")[0]


def argument(call: Call, name: str) -> int:
    """0 if it is not recorded."""
    value = call.arguments.get(name)
    return value if isinstance(value, int) else 0


def sizes_of(call: Call) -> Sizes | None:
    arguments = call.arguments
    sizes = tuple(value for name in _SIZES if isinstance(value := arguments.get(name), int))
    return sizes if len(sizes) == len(_SIZES) else None


def kernel_of(call: Call) -> str | None:
    """The kernel that a call launches, loads or looks up."""
    if call.kernel is None and call.api.startswith(("cuModuleGetFunction", "cuLibraryGetKernel")):
        return str(call.arguments.get("symbol", "")) or None
    return call.kernel
