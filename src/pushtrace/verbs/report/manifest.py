"""The data that a report's script reads. `static/data.js` is the other side."""

import shlex
from collections.abc import Iterator, Sequence

from pushtrace.text.names import demangle
from pushtrace.text.terminal import printable
from pushtrace.trace.stream_work import stream_name
from pushtrace.verbs.dump.entries import channel_role
from pushtrace.verbs.explain.purposes import PURPOSE_NAMES, PURPOSES
from pushtrace.verbs.report.account import Tones, chart_causes
from pushtrace.verbs.report.contents import Contents
from pushtrace.verbs.report.links import process_label
from pushtrace.verbs.report.packing import packed
from pushtrace.verbs.report.pages import ENUMERATIONS
from pushtrace.verbs.report.steps import StepFlag
from pushtrace.verbs.report.timeline import TONES
from pushtrace.verbs.report.tracks import LANE_KINDS, GpuFlag, Lane, Launch, Table
from pushtrace.verbs.stats.document import observes_doorbells

TONE_NAMES = dict(zip(TONES, [*map(PURPOSE_NAMES.get, PURPOSES), "queries"], strict=True))


def _titles(lane: Lane) -> tuple[str, str]:
    _, kind, owner = lane.key
    if kind == "channel" and lane.channel and owner is not None:
        return f"channel {owner}", f"{channel_role(lane.channel)}, GPU {lane.channel.gpu}"
    if kind == "calls" and owner is not None:
        return f"thread {owner}", "calls"
    if lane.stream:
        gpu, stream, thread = lane.stream
        return stream_name(stream, thread), f"GPU {gpu}"
    if kind == "ranges":
        return "NVTX ranges", "" if owner is None else f"thread {owner}"
    titles = {
        "channel": "other channels",
        "calls": "other threads",
        "stream": "other streams",
        "gaps": "not recorded",
        "marks": "marks",
        "idle": "GPU idle",
    }
    return titles.get(kind, kind), ""


def _lane(lane: Lane) -> dict[str, object]:
    title, detail = _titles(lane)
    counts = list(zip(lane.shade.bins.tolist(), lane.shade.counts.tolist(), strict=True))
    return {
        "process": lane.key.process,
        "kind": lane.key.kind,
        "title": title,
        "detail": detail,
        "streams": sorted(lane.streams),
        "isSetUp": lane.key.kind == "channel" and not lane.has_work,
        "shade": {"width": lane.shade.width_ns, "counts": counts} if counts else None,
    }


def _place(lane: Lane) -> tuple[int, ...]:
    """A thread's ranges lie just above its calls."""
    process, kind, owner = lane.key
    if owner is not None and kind in ("ranges", "calls"):
        return process, LANE_KINDS.index("calls"), owner, kind == "calls"
    if lane.stream:
        return process, LANE_KINDS.index(kind), lane.stream[0], owner or 0
    return process, LANE_KINDS.index(kind), 1 << 64 if owner is None else owner


def _processes(contents: Contents, names: Sequence[str], tones: Tones) -> Iterator[dict[str, object]]:
    for shown in contents.shown:
        process, name = shown.process, names[shown.side]
        yield {
            "label": process_label(contents, shown.side, process),
            "trace": printable(shlex.quote(name)) + f" --pid {process.pid}" * (name != str(process.path)),
            "hasUnseenDoorbells": process.mode != "none" and not observes_doorbells(shown.totals["api"].run),
            "begin": shown.lanes.begin_ns or 0,
            "end": shown.lanes.end_ns,
            "cut": shown.lanes.cut_ns,
            "callsLeftOut": shown.lanes.left_out["calls"] + shown.lanes.left_out["queries"],
            "kinds": [printable(kind) for kind in shown.summary.diagnosis.kinds],
            "causes": [
                {"column": column, "name": label, "tone": tone, "isLoss": is_loss}
                for column, label, tone, is_loss in chart_causes(shown.summary, tones)
            ],
        }


def blocks(contents: Contents, names: Sequence[str], tones: Tones) -> Iterator[tuple[str, bytes]]:
    """Each is deflated, and has the id of the element that will hold it."""
    tracks, pages = contents.tracks, contents.pages.pages
    manifest = {
        "processes": list(_processes(contents, names, tones)),
        "lanes": [_lane(lane) for lane in tracks.lanes],
        "laneOrder": sorted(range(len(tracks.lanes)), key=lambda lane: _place(tracks.lanes[lane])),
        "names": [printable(name) for name in tracks.names],
        "kernels": [
            [printable(name), contents.kernel_names.get(name, ""), printable(demangle(name))]
            for name in tracks.kernels
        ],
        "sites": [printable(name) for name in tracks.sites],
        "launches": {each.name: each.value for each in Launch},
        "tones": TONES,
        "gpuFlags": {flag.name: flag.value for flag in GpuFlag},
        "stepFlags": {flag.name: flag.value for flag in StepFlag},
        "formats": contents.pages.formats.tables,
        "pageStarts": [page.first_row for page in pages],
        **ENUMERATIONS,
    }
    tables = {name: table.columns() for name, table in vars(tracks).items() if isinstance(table, Table)}
    yield "data-manifest", packed(manifest, tables)
    for index, page in enumerate(pages):
        yield f"data-text-{index}", page.text
        yield f"data-words-{index}", page.words
