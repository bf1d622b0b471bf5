"""What `replay` prints, from its JSON document."""

from collections.abc import Iterator

from pushtrace.replay.document import Document
from pushtrace.replay.tensors import describe
from pushtrace.text.names import short_name, short_names
from pushtrace.text.tables import table_lines
from pushtrace.text.units import bandwidth, counted, measured_duration, percent, size

_MOST_KERNELS = 20


def _tensor_lines(label: str, tensors: Document) -> Iterator[str]:
    for name, each in tensors.items():
        yield f"  {label} {name}: {describe(each['dtype'], each['shape'])}"


def _kernel_lines(rows: list[Document]) -> Iterator[str]:
    names = short_names(each["kernel"] or "" for each in rows)
    total_ns = sum(each["median_ns"] for each in rows)
    cells = [
        (
            measured_duration(each["median_ns"]),
            percent(each["median_ns"], total_ns),
            f"{each['launches']:,}",
            names[each["kernel"] or ""] or "(the driver's own, or unnamed)",
        )
        for each in rows[:_MOST_KERNELS]
    ]
    yield from table_lines([("time", "share", "launches", "kernel"), *cells], "rrrl", indent=2)
    if len(rows) > _MOST_KERNELS:
        yield f"  and {counted(len(rows) - _MOST_KERNELS, 'more kernel')}, which --json lists"


def _step_lines(step: Document) -> Iterator[str]:
    counts = [counted(step["kernels"], "kernel")]
    if step["transfers"]:
        counts.append(counted(step["transfers"], "copy or fill", "copies and fills"))
    if step["readbacks"]:
        counts.append(counted(step["readbacks"], "readback"))
    took = f", in {measured_duration(step['median_ns'])}" if step["median_ns"] else ""
    yield f"step {step['name']}: {', '.join(counts)}{took}"
    yield from _tensor_lines("input", step["inputs"])
    yield from _tensor_lines("output", step["outputs"])
    if step["difference"]:
        yield f"  DIFFERENT: {step['difference']['message']}"
    elif step["matches"]:
        what = "its outputs are" if step["outputs"] else "the memory that it changes is"
        yield f"  {what} as recorded, bit for bit"
    if step["kernel_times"]:
        yield from _kernel_lines(step["kernel_times"])


def _swap_line(swap: Document, matches: bool | None) -> str:
    verdict = {
        True: "the result is still right",
        False: "the result is WRONG",
        None: "the result was not compared",
    }[matches]
    if matches is None and not swap["had_effect"]:
        verdict = (
            "a wrong result could go unseen, since a warm-up left the right one (freeze it with --kernel)"
        )
    if not swap["speedup"]:
        return f"swapped {short_name(swap['kernel'])}: {verdict}"
    times = f"{measured_duration(swap['swapped_ns'])} against {measured_duration(swap['frozen_ns'])}"
    return (
        f"swapped {short_name(swap['kernel'])}: {verdict}, and it is {swap['speedup']:.2f}× as fast ({times})"
    )


def replay_lines(document: Document) -> Iterator[str]:
    origin = document["frozen_on"]
    where = f"{origin['gpu'] or origin['architecture']} with driver {origin['driver']}"
    yield f"{document['capsule']}: {size(document['bytes'])}, frozen on {where}"
    if document["gpu"]:
        rate = bandwidth(document["load_bytes"] / document["load_ns"] * 1e9)
        took = f"{measured_duration(document['load_ns'])} ({rate})"
        yield f"loaded on {document['gpu']} in {took}, into {size(document['video_bytes'])} of video memory"
    else:
        yield f"it needs {size(document['video_bytes'])} of video memory"
    for step in document["steps"]:
        yield ""
        yield from _step_lines(step)
    if document["swaps"]:
        yield ""
        yield from (_swap_line(each, document["matches"]) for each in document["swaps"])
