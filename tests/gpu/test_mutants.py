"""`sass check` against the hardware: it must flag every mutant that computes a wrong result.

Only data depends on the mutations: tests/sass/mutants/safety.py has the proof.
"""

import json
import os
import sys
from pathlib import Path

import pytest

from benchmarks import toolkit
from pushtrace.sass.tools import has_tool
from tests.gpu.runs import needs_the_gpu
from tests.sass.mutants.experiment import CUBIN, safe_mutants
from tests.sass.mutants.launch import NOT_HOPPER
from tests.sass.mutants.table import outcomes, read_results

pytestmark = [
    pytest.mark.gpu,
    needs_the_gpu,
    pytest.mark.skipif(not has_tool("nvdisasm"), reason="no mutant runs unless nvdisasm accepts it"),
]

REPOSITORY = Path(__file__).parents[2]
TIME_LIMIT_S = 30
FEWEST_MUTANTS = 200


def test_every_wrong_mutant_is_flagged(tmp_path_factory, record_property):
    folder = tmp_path_factory.mktemp("mutants", numbered=False)
    planned, results = folder / "planned.jsonl", folder / "results.jsonl"
    planned.write_text("".join(json.dumps(mutant) + "\n" for mutant in safe_mutants()))
    command = [sys.executable, "-m", "tests.sass.mutants.launch", *map(str, (CUBIN, planned, results))]
    search = os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")]))
    status = toolkit.run_limited(command, folder, TIME_LIMIT_S, {"PYTHONPATH": search})
    stderr = (folder / "stderr").read_text()
    if NOT_HOPPER in stderr:
        pytest.skip(NOT_HOPPER)
    assert status == 0, stderr

    mutants = read_results(results)
    for outcome, count in sorted(outcomes(mutants).items()):
        record_property(f"{outcome}:", count)
    wrong = [mutant for mutant in mutants if mutant["wrong_launches"]]
    assert len(mutants) >= FEWEST_MUTANTS
    assert wrong, "no mutation had any effect"
    assert [mutant for mutant in wrong if not mutant["rules"]] == []
