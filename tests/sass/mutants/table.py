"""The table of a run on hardware: `python -m tests.sass.mutants.table DIR/mutants/results.jsonl`."""

import json
import sys
from collections import Counter
from pathlib import Path

OUTCOMES = {
    (True, True): "wrong, flagged",
    (True, False): "wrong, missed",
    (False, True): "right, flagged",
    (False, False): "right, passed",
}


def read_results(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def outcomes(mutants):
    return Counter(OUTCOMES[bool(mutant["wrong_launches"]), bool(mutant["rules"])] for mutant in mutants)


def main(path):
    mutants = read_results(path)
    print("| mutation |", " | ".join(OUTCOMES.values()), "|\n" + "| --- " * (len(OUTCOMES) + 1) + "|")
    for kind in [*sorted({mutant["kind"] for mutant in mutants}), "all"]:
        counts = outcomes(mutant for mutant in mutants if kind in (mutant["kind"], "all"))
        print(f"| {kind} |", " | ".join(str(counts[outcome]) for outcome in OUTCOMES.values()), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
