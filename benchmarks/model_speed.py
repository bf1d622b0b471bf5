"""How many launches a second the model takes, on one core, and whether its memory grows with them.

    python -m benchmarks.model_speed TRACE

It repeats the plain launches of a recording, as a long run would.
"""

import argparse
import dataclasses
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import pushtrace
from pushtrace import Call, Process, Submission
from pushtrace.model import Finding, ProcessModel, replay

LAUNCH_BYTES = 1548
ROUNDS = 9
LAUNCHES_A_ROUND = 20_000


def primed(process: Process, checks: bool) -> tuple[ProcessModel, list[Submission], int]:
    """A model that has come as far as the last plain launch, those launches, and the next entry's number."""
    events = list(process._events(follow_channels=False, ioctls=True))
    launches = [
        event
        for event in events
        if isinstance(event, Submission)
        and len(event.data) == LAUNCH_BYTES
        and event.call
        and event.call.kernel
    ]
    if not launches:
        raise SystemExit(f"{process.path} has no launch of {LAUNCH_BYTES:,} bytes")
    findings: list[Finding] = []
    model = ProcessModel.of(process, findings.append if checks else None)
    for event in events[: events.index(launches[-1]) + 1]:
        model.feed(event)
    # Earlier ones may belong to a context that is gone.
    newest = launches[-1].channel.number
    return model, [each for each in launches if each.channel.number == newest], launches[-1].number + 1


def rounds(launches: list[Submission], number: int) -> Iterator[list[Call | Submission]]:
    while True:
        events: list[Call | Submission] = []
        for index in range(LAUNCHES_A_ROUND):
            launch = launches[index % len(launches)]
            assert launch.call
            # Copied, so that the bytes are not already in the processor's cache or hashed.
            data = bytes(bytearray(launch.data))
            events += [launch.call, dataclasses.replace(launch, number=number, data=data)]
            number += 1
        yield events


def feed(model: ProcessModel, events: list[Call | Submission]) -> None:
    for event in events:
        model.feed(event)


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def launch_rate(process: Process, checks: bool) -> float:
    model, launches, number = primed(process, checks)
    source = rounds(launches, number)

    def one_round() -> float:
        events = next(source)
        return LAUNCHES_A_ROUND / seconds(lambda: feed(model, events))

    return statistics.median(one_round() for _ in range(ROUNDS))


def memory_after_each_round(process: Process) -> list[int]:
    model, launches, number = primed(process, checks=False)
    source, sizes = rounds(launches, number), []
    tracemalloc.start()
    for _ in range(4):
        events = next(source)
        feed(model, events)
        events.clear()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    return sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    process = pushtrace.open(parser.parse_args().trace).processes[-1]
    print(f"model:             {launch_rate(process, checks=False):9,.0f} launches a second")
    print(f"model with checks: {launch_rate(process, checks=True):9,.0f} launches a second")
    entries = sum(1 for _ in process.submissions())
    whole = statistics.median(seconds(lambda: sum(1 for _ in replay(process))) for _ in range(ROUNDS))
    print(f"file and model:    {entries / whole:9,.0f} entries a second, over the whole recording")
    sizes = ", ".join(f"{size >> 10:,}" for size in memory_after_each_round(process))
    print(f"KiB held after each {LAUNCHES_A_ROUND:,} launches: {sizes}")


if __name__ == "__main__":
    main()
