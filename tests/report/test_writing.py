"""The file, and what goes into it. No browser is needed."""

import html
import re
import stat
from collections import Counter

import numpy as np
import pytest

import pushtrace
from pushtrace.trace.reader import ProcessReader, open_run
from pushtrace.trace.selection import Selection
from pushtrace.verbs.report import costs
from pushtrace.verbs.report.contents import contents_of
from pushtrace.verbs.report.lanes import MOST_LANES
from pushtrace.verbs.report.limits import Limits, Slowest
from pushtrace.verbs.report.tracks import Shade, Table
from pushtrace.verbs.stats.totals import totals_of
from tests.analysis.programs import MS, Program
from tests.cli.runner import run_in_process as run
from tests.report.reports import FROZEN, RELAY, TRAP, report_of, use_small_batches
from tests.trace.builder import Builder, sample


def notices_in(path) -> str:
    markup = re.search(r'<ul id="notices".*?</ul>', path.read_text(), re.DOTALL)[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def gathered(path, limits=None, **selection):
    return contents_of([open_run(path)], Selection(**selection), limits or Limits())


def column(table: Table, name: str) -> list[int]:
    return table[name].tolist()


def test_the_file_is_private_and_replaced_only_with_force(tmp_path):
    output = tmp_path / "run.html"
    done = run("report", TRAP, "-o", output)
    assert (done.status, done.stderr) == (0, "")
    assert done.stdout.startswith(f"wrote {output}, ")
    assert stat.S_IMODE(output.stat().st_mode) == 0o600
    first = output.read_bytes()

    refused = run("report", RELAY, "-o", output)
    assert (refused.status, refused.stderr.count("\n"), output.read_bytes()) == (2, 1, first)
    assert "-f" in refused.stderr
    assert run("report", RELAY, "-o", output, "-f").status == 0
    assert output.read_bytes() != first
    assert run("report", TRAP, "-o", output, "-f").status == 0
    assert output.read_bytes() == first
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing"], "missing"),
        ([TRAP, "missing"], "missing"),
        ([TRAP, "--rank", "3"], "no process matches"),
        ([TRAP, RELAY, "--kernel", "nothing"], "matches no commands"),
    ],
)
def test_trouble_is_one_line_and_leaves_no_file(tmp_path, arguments, cause):
    done = run("report", *arguments, "-o", tmp_path / "run.html")
    assert (done.status, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
    assert not list(tmp_path.iterdir())


def test_it_never_writes_over_its_input(tmp_path):
    path = sample().write(tmp_path)
    before = path.read_bytes()
    assert run("report", path, "-o", path, "-f").status == 2
    assert path.read_bytes() == before


def test_a_file_that_is_cut_short_gives_a_report_that_says_so_and_status_2(tmp_path):
    builder = sample()
    path = builder.write(tmp_path / "run", builder.raw()[:-100])
    done = run("report", path, "-o", tmp_path / "run.html")
    assert done.status == 2
    assert "cut short" in done.stderr
    assert "is cut short" in notices_in(tmp_path / "run.html")


@pytest.mark.parametrize(
    ("name", "words"),
    [("stuck", "was killed"), ("nvtx_range", "was paused"), ("flight_recorder", "dropped its older")],
)
def test_what_a_recording_lacks_is_said(tmp_path, name, words):
    assert words in notices_in(report_of(FROZEN / f"{name}.pushtrace", tmp_path))


def test_a_selection_is_said_as_options(tmp_path):
    done = run("report", TRAP, "-o", tmp_path / "run.html", "--calls", "15-", "--kernel", "no such")
    assert (done.status, "no call matches" in done.stderr) == (0, True)
    assert notices_in(tmp_path / "run.html") == "Selection no call matches --calls 15- --kernel 'no such'"


def test_so_is_a_choice_of_steps(tmp_path):
    path = report_of(FROZEN.parent / "v2" / "pytorch_training.pushtrace", tmp_path, step=range(1, 3))
    assert "all figures are of the calls that match --step 1-2" in notices_in(path)


@pytest.mark.parametrize("selection", [{}, {"calls": range(10, 21)}, {"kernel": "scale"}])
@pytest.mark.parametrize("name", ["demo_trap", "graph_updates", "flight_recorder", "nvtx_range"])
def test_the_timeline_adds_up_to_stats(name, selection):
    path = FROZEN / f"{name}.pushtrace"
    tracks, stats = (
        gathered(path, **selection).tracks,
        totals_of(open_run(path), Selection(**selection)),
    )
    assert (len(tracks.entries), sum(column(tracks.entries, "bytes"))) == (stats.entries, stats.bytes)
    assert sum(map(bool, column(tracks.calls, "number"))) == sum(row.count for row in stats.rows)
    lanes = [lane.key.kind for lane in tracks.lanes]
    assert Counter(lanes[lane] for lane in column(tracks.spans, "lane"))["doorbells"] == stats.doorbells


def test_a_long_table_keeps_the_slowest_rows_and_still_adds_up(tmp_path):
    program = Program()
    for index in range(3 * costs.MOST_ROWS):
        program.run(f"kernel{index}")
    slow = program.begin_launch(kernel="slow")
    program.sleep(MS)
    program.end(slow)
    shown = gathered(program.write(tmp_path)).shown[0]
    columns = costs.tables_of(shown)[0].columns
    assert len(columns["name"]) <= 2 * costs.MOST_ROWS + 1
    assert "slow" in [cell.text for cell in columns["name"]]
    assert sum(cell.order for cell in columns["bytes"]) == shown.totals["api"].bytes


def test_beyond_the_limits_only_outliers_are_kept_and_the_rest_is_counted(tmp_path):
    program = Program()
    program.mark("push", "epoch")
    for _ in range(100):
        program.mark("push", "step", 1)
        program.call("cuCtxGetCurrent")
        program.run()
        program.mark("pop", "", 1)
    program.run("new")
    slow = program.begin_launch()
    program.sleep(MS)
    program.end(slow)
    program.mark("pop")
    found = gathered(program.write(tmp_path), Limits(entries=10, queries=5, marks=3))
    tracks, left_out = found.tracks, found.shown[0].lanes.left_out
    assert column(tracks.calls, "number")[-3:] == [20, 201, slow.number]
    assert left_out == {"calls": 90, "entries": 90, "queries": 95, "marks": 97}
    assert sum(lane.shade.counts.sum() for lane in tracks.lanes) == left_out.total()
    assert tracks.names["epoch"] in column(tracks.spans, "name")
    assert found.shown[0].summary.entries == 101


def test_the_file_stops_growing_with_the_recording(tmp_path):
    sizes = []
    for launches in (5_000, 15_000):
        builder = Builder()
        for _ in range(launches):
            builder.launch()
        folder = tmp_path / str(launches)
        folder.mkdir()
        sizes.append(report_of(builder, folder, limits=Limits(entries=1000, steps=1000)).stat().st_size)
    assert sizes[1] < 1.02 * sizes[0]


def test_a_shade_widens_instead_of_growing():
    shade = Shade()
    for times_ns in np.split(np.arange(0, 10**11, 10**6), 10):
        shade.add(times_ns)
    assert 2000 < len(shade.counts) <= 4096
    assert shade.counts.sum() == 10**5


def test_threads_beyond_the_limit_share_a_lane(tmp_path):
    builder = Builder()
    for thread in range(1, MOST_LANES + 10):
        builder.call("cuCtxGetCurrent", thread=thread)
    tracks = gathered(builder.write(tmp_path)).tracks
    assert (len(tracks.lanes), len(tracks.calls)) == (MOST_LANES + 1, MOST_LANES + 9)


def test_a_selection_keeps_only_the_ranges_and_marks_of_its_calls(tmp_path):
    builder = Builder()
    for step in range(3):
        builder.mark("instant", f"mark {step}")
        builder.mark("push", f"step {step}")
        builder.launch()
        builder.mark("pop")
    tracks = gathered(builder.write(tmp_path), calls=range(2, 3)).tracks
    assert [list(tracks.names)[name] for name in column(tracks.spans, "name")] == ["mark 1", "step 1"]


@pytest.mark.parametrize("selection", [{}, {"calls": range(30, 90)}, {"kernel": "odd"}])
def test_the_timeline_does_not_depend_on_where_batches_end(tmp_path, monkeypatch, selection):
    builder = Builder()
    builder.mark("push", "epoch")
    for step in range(60):
        builder.mark("instant", f"mark {step}")
        builder.mark("push", f"step {step}", 1)
        builder.call("cuCtxGetCurrent")
        builder.launch(kernel="odd" if step % 2 else "even")
        builder.mark("pop", "", 1)
    path = builder.write(tmp_path)

    def timeline():
        contents = gathered(path, Limits(entries=20, queries=10), **selection)
        tracks, names = contents.tracks, list(contents.tracks.names)
        labels = [names[name] for name in column(tracks.spans, "name")]
        spans = sorted(
            zip(labels, column(tracks.spans, "begin"), column(tracks.spans, "duration"), strict=True)
        )
        return len(contents.pages.pages), (
            spans,
            column(tracks.calls, "number"),
            contents.shown[0].lanes.left_out,
        )

    pages, whole = timeline()
    use_small_batches(monkeypatch)
    more_pages, in_parts = timeline()
    assert more_pages > pages
    assert in_parts == whole


def test_an_item_is_the_slowest_only_among_its_own_kind():
    slowest = Slowest()
    assert slowest.exceeded_by(np.array([7, 3, 7, 3, 7]), np.array([5, 9, 5, 2, 6])).tolist() == [
        1,
        1,
        0,
        0,
        1,
    ]
    assert slowest.exceeded_by(np.array([3, 7, 7, 4]), np.array([8, 6, 7, 0])).tolist() == [0, 0, 1, 1]


def test_a_wait_that_is_met_only_after_later_calls_has_its_arrow():
    tracks = gathered(pushtrace.examples()["events"]).tracks
    releases, acquires = (
        tracks.entries["number"][rows].tolist() for rows in tracks.arrows.columns().values()
    )
    assert {(181, 183), (183, 184), (184, 185), (184, 186)} <= set(zip(releases, acquires, strict=True))


def test_each_process_is_read_once(tmp_path, monkeypatch):
    passes, batches = [], ProcessReader.batches
    monkeypatch.setattr(ProcessReader, "batches", lambda *given: passes.append(given) or batches(*given))
    report_of(FROZEN.parent / "v2" / "pytorch_training.pushtrace", tmp_path)
    assert len(passes) == 1


def test_a_number_from_a_damaged_file_is_clamped():
    table = Table("number", "begin")
    table.add([1 << 62], 5)
    assert column(table, "number") + column(table, "begin") == [1 << 53, 5]


def test_the_report_of_a_redacted_copy_does_not_name_its_place(tmp_path):
    source, copy = sample().write(tmp_path / "secret-project"), tmp_path / "secret-project" / "copy"
    assert run("trim", source, "-o", copy, "--redact").status == 0
    for recording, is_named in ((source, True), (copy, False)):
        assert run("report", recording, "-f", "-o", tmp_path / "out.html").status == 0
        assert ("secret-project" in (tmp_path / "out.html").read_text()) == is_named


def test_a_process_that_resumes_without_a_pause_has_a_gap_from_its_start(tmp_path):
    builder = Builder()
    builder.pause(False)
    builder.pause()
    tracks = contents_of([open_run(builder.write(tmp_path))], Selection(), Limits()).tracks
    is_pause = tracks.spans["name"] == tracks.names["paused: only set-up was kept"]
    assert tracks.spans["begin"][is_pause][0] == 0
    assert (tracks.spans["duration"][is_pause] > 0).tolist() == [True, False]
