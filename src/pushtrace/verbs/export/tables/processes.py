"""The tables `processes` and `channels`, which describe a process as a whole."""

from collections.abc import Iterator
from dataclasses import replace

from pushtrace.hw.classes import class_name, engine_role
from pushtrace.trace import health
from pushtrace.trace.catalog import Catalog
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.reader import ProcessReader, Run
from pushtrace.trace.selection import Selection
from pushtrace.trace.stream_work import TimesCount
from pushtrace.verbs.export.tables.schema import ChannelRow, ProcessRow
from pushtrace.verbs.selection_text import selection_text


def _warnings(process: ProcessReader) -> Iterator[str]:
    alone = Run((process,))
    if broken := health.breakage(alone):
        yield broken.encode(errors="backslashreplace").decode()
    yield from health.caveats(alone)
    yield from health.omissions(alone)
    if process.file.flags & FileFlag.TRIMMED:
        yield "the recording was trimmed to a part of the run"


def process_row(
    process: ProcessReader, selection: Selection, doorbells: int, entries: int, size: int, times: TimesCount
) -> ProcessRow:
    return ProcessRow(
        process.host,
        process.command,
        process.driver,
        process.mode,
        process.start_ns,
        process.file.header.start_realtime_ns - process.start_ns,
        process.complete,
        process.lost,
        (*_warnings(process), *times.shortfall()),
        selection_text(replace(selection, rank=None, pid=None)) or None,
        doorbells,
        entries,
        size,
        process.facts.get("run"),
        times.total - times.timed if times.timed else None,
    )


def channel_rows(catalog: Catalog) -> list[ChannelRow]:
    return [
        ChannelRow(
            channel.number,
            channel.gpu,
            catalog.gpus[channel.gpu].name if channel.gpu in catalog.gpus else None,
            engine_role(channel.engine_classes),
            channel.token,
            channel.ring_entries,
            tuple(class_name(each) or f"{each:#x}" for each in (channel.host_class, *channel.engine_classes)),
        )
        for channel in catalog.channels.values()
    ]
