"""Renders the templates, with the styles, the scripts and the data inside the page."""

import base64
import hashlib
import os
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import jinja2
from markupsafe import Markup

from pushtrace.text.output import output_file
from pushtrace.text.terminal import printable
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.reader import Run
from pushtrace.trace.selection import Selection
from pushtrace.verbs.report import account, costs, findings, manifest, notices, summary
from pushtrace.verbs.report.contents import contents_of
from pushtrace.verbs.report.limits import Limits

_PACKAGE = "pushtrace.verbs.report"
_STYLES = ("page.css", "summary.css", "timeline.css")
_SCRIPTS = (
    "text.js",
    "gpu.js",
    "steps.js",
    "data.js",
    "pages.js",
    "state.js",
    "rows.js",
    "surface.js",
    "joins.js",
    "painter.js",
    "overview.js",
    "timeline.js",
    "terms.js",
    "search.js",
    "controls.js",
    "listbox.js",
    "calls.js",
    "fields.js",
    "inspector.js",
    "step_plot.js",
    "step_chart.js",
    "main.js",
)
"""They share one scope, and each uses only those before it."""
_LIMITS = Limits()


def _static(name: str) -> Markup:
    return Markup(resources.files(_PACKAGE).joinpath("static", name).read_text("utf-8"))


def _policy(styles: list[Markup], scripts: list[Markup]) -> str:
    """The browser runs these texts and nothing else, and the page can reach no address."""

    def hashes(texts: list[Markup]) -> str:
        digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in texts)
        return " ".join(f"'sha256-{digest}'" for digest in digests)

    return (
        f"default-src 'none'; style-src {hashes(styles)}; script-src {hashes(scripts)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )


def _rendered(**context: object) -> Iterator[str]:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    styles, scripts = [_static(name) for name in _STYLES], [_static(name) for name in _SCRIPTS]
    page = environment.get_template("report.html")
    return page.generate(styles=styles, scripts=scripts, policy=_policy(styles, scripts), **context)


def _name_of(run: Run) -> str:
    """What to give a verb, to read it again. A redacted copy is for sharing, so its place is left out."""
    first, *others = run.processes
    path = first.path.parent if others else first.path
    return path.absolute().name if first.file.flags & FileFlag.REDACTED else str(path)


def write_report(
    run: Run,
    path: str | os.PathLike[str],
    *,
    selection: Selection,
    against: Run | None = None,
    force: bool = False,
    limits: Limits = _LIMITS,
) -> bool:
    """With `against`, the report has both recordings, and their diff. The selection applies to both.

    Return whether it holds any call or entry.
    """
    whole = [run, against] if against else [run]
    names, chosen = [_name_of(each) for each in whole], [selection.processes_in(each) for each in whole]
    inputs = [process.path for each in whole for process in each.processes]
    with output_file(Path(path), force=force, inputs=inputs) as partial:
        comparison = None
        if against:
            # Only a diff needs these, and they load the reader of machine code.
            from pushtrace.verbs.diff.comparison import compare_recordings
            from pushtrace.verbs.report import changes

            comparison = compare_recordings(run, against, selection, names=(names[0], names[1]))
        contents = contents_of(chosen, selection, limits)
        tones = account.tones_of(contents)
        pieces = _rendered(
            names=names,
            modes=[each.mode for each in chosen],
            is_whole=all(each.complete and not each.lost for each in chosen),
            notices=notices.notices(contents, chosen, names, selection),
            opening=summary.opening_process(contents),
            failures=findings.failures_of(contents),
            processes=summary.process_rows(contents),
            summaries=[summary.summary_of(contents, shown, tones) for shown in contents.shown],
            costs=[costs.tables_of(shown) for shown in contents.shown],
            diff=changes.diff_of(comparison, contents) if comparison else None,
            blocks=manifest.blocks(contents, names, tones),
            legend=manifest.TONE_NAMES,
        )
        with partial.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(pieces)
    return not contents.is_empty
