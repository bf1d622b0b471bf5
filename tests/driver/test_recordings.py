"""`check` and `diff` on same_work.py as an H100 ran it: through the driver, and through libcuda 580."""

import doctest
from pathlib import Path

import pytest

from tests.cli.runner import run_in_process as run

HERE = Path(__file__).parent
OURS, CUDAS = (HERE / "recordings" / f"{way}.pushtrace" for way in ("driver", "cuda"))
MANUAL = HERE.parents[1] / "docs/driver.md"


@pytest.mark.parametrize("trace", [OURS, CUDAS], ids=["driver", "cuda"])
def test_both_are_clean(trace):
    (checked,) = run("check", trace, "--json").documents
    assert (checked["clean"], checked["complete"], checked["launches"]) == (True, True, 3)


def test_diff_pairs_the_launches_with_libcudas():
    answer = run("diff", OURS, CUDAS, "--json")
    (launches,) = (change for change in answer.documents[0]["changes"] if change["kernels"])
    assert (answer.status, launches["kind"], launches["count"], launches["bytes"]) == (1, "changed", 3, 4572)


def test_the_manuals_excerpt_is_what_diff_prints():
    excerpt = MANUAL.read_text().split("```text\n")[1].partition("```")[0]
    shown = "...".join(["", *(line for line in excerpt.splitlines() if line != "..."), ""])
    printed = run("diff", OURS, CUDAS).stdout
    assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


def test_only_libcuda_asks_for_higher_clocks():
    asks = ["CMD_PERF_BOOST" in run("dump", trace, "--level", "ioctls").stdout for trace in (OURS, CUDAS)]
    assert asks == [False, True]
