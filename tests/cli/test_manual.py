"""The manual names every key that `--json` prints, and its links lead somewhere."""

import json
import re
from pathlib import Path

import pytest

import pushtrace
from tests.check.stream_programs import FIRST, HEAP, SECOND, WRITE, Program
from tests.cli.runner import run_in_process
from tests.sass.conftest import _own_cache, nvdisasm  # noqa: F401

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
CORPUS = pushtrace.examples()
TRAINING, GRAPHS = CORPUS["pytorch-training"], CORPUS["graph-or-not"]
SMALL = [CORPUS[name] for name in ("copy-pitched", "events", "graph-branched")]
CUBIN = ROOT / "tests/sass/fixtures/cuda13_sm_90.cubin"
SAVED = ["--from", DOCS / "studies"]

# The keys of these objects are data, such as the names of a method's fields, and the manual says so.
FREE_FORM = (
    ".arguments", ".fields", ".entry_fields", ".facts", ".versions", ".tensor", ".unanalysed",
    ".changes.apis", ".changes.kernels", ".cases.values", ".model.values", "launch.stages", "core.model",
)  # fmt: skip

# For each verb: the pages that describe its keys, and the arguments of the runs whose output is compared.
VERBS = {
    "stats": (
        ["reading", "steps", "explain"],
        [[TRAINING, "--by", by] for by in ("api", "kernel", "range", "line")],
    ),
    "steps": (["steps"], [[TRAINING]]),
    "dump": (
        ["reading", "model", "decoding"],
        [[SMALL[0], "--level", level] for level in ("calls", "methods", "raw", "ioctls")]
        + [[trace] for trace in SMALL]
        + [[TRAINING, "--level", "calls", "--step", 1]],
    ),
    "explain": (
        ["explain", "reading", "model"],
        [[TRAINING], [GRAPHS, "--calls", 172], [SMALL[0], "--calls", 20]],
    ),
    "check": (["check", "races", "failures"], [[SMALL[1]]]),
    "diff": (["diff"], [[TRAINING, CORPUS["pytorch-profiled"]], [GRAPHS, "--steps", "3,10"]]),
    "corpus list": (["corpus"], [[]]),
    "doctor": (["support"], [[]]),
    "sass show": (["sass"], [[CUBIN], [CUBIN, "--summary"]]),
    "sass check": (["sass-check", "sass"], [[CUBIN]]),
    "sass predict": (["sass-predict"], [[CUBIN, "--loop", 2, "--issues"]]),
    **{f"study {name}": (["studies"], [SAVED]) for name in ("dma", "graphs", "launch")},
    "study arithmetic": (["arithmetic", "studies"], [SAVED]),
    "study core": (["study-core", "studies"], [SAVED]),
}


def keys_in(value, path):
    if isinstance(value, list):
        return set().union(*(keys_in(item, path) for item in value))
    if isinstance(value, dict) and not path.endswith(FREE_FORM):
        return set(value).union(*(keys_in(inner, f"{path}.{key}") for key, inner in value.items()))
    return set()


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def documents_in(text):
    """Of JSON Lines, or of one document that may be indented."""
    return json.loads("[" + re.sub(r"}\n{", "},{", text) + "]")


def named_in(pages):
    return {word for page in pages for word in re.findall(r"`(\w+)`", prose_of(DOCS / f"{page}.md"))}


@pytest.mark.parametrize("verb", VERBS)
def test_every_json_key_is_named(verb, request):
    if verb.startswith("sass"):
        request.getfixturevalue("nvdisasm")
    pages, runs = VERBS[verb]
    printed = set()
    for arguments in runs:
        result = run_in_process(*verb.split(), *arguments, "--json")
        assert result.stdout, result.stderr
        printed |= keys_in(documents_in(result.stdout), verb)
    assert sorted(printed - named_in(pages)) == []


@pytest.mark.filterwarnings("ignore::pushtrace.PushtraceWarning")
def test_every_key_of_a_finding_is_named(tmp_path):
    """`check` finds nothing in the corpus, so this program has a race."""
    program = Program()
    program.kernel_in(FIRST, (WRITE, HEAP))
    program.read(SECOND, HEAP, 128)
    document = program.check(tmp_path).to_dict()
    assert document["findings"]
    assert sorted(keys_in(document, "check") - named_in(["check", "races"])) == []


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_relative_link_resolves():
    pages = [
        *ROOT.glob("*.md"),
        *(p for top in ("docs", "native", "tests") for p in (ROOT / top).rglob("*.md")),
    ]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^):\s]+)\)", prose_of(page))]
    broken = []
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert links
    assert broken == []
