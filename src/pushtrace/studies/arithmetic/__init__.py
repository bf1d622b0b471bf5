"""How the tensor cores add and what the special functions give, beside `pushtrace.arithmetic`."""

import itertools
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from pushtrace.studies.arithmetic import dots, functions
from pushtrace.studies.arithmetic.kernels import BLOCKS, FUNCTIONS, VARIANTS, compile_all
from pushtrace.studies.arithmetic.rows import Agreement, Function
from pushtrace.studies.results import Results, Row
from pushtrace.studies.session import Announce, Experiment, Session, run_in_child

_DOTS = 10_000_000
_POINTS, _QUICK_POINTS = 1 << 23, 1 << 16
_QUICK_BLOCKS = range(1016, BLOCKS, 1013)
"""These have inputs just above 1, near the largest float, just above -1, and NaN."""
_MOST_WORKERS = 16
"""Each has a CUDA context, which takes about half a GiB of video memory."""
_BLOCKS_PER_CHILD = BLOCKS // _MOST_WORKERS
"""The model runs in processes too: threads would queue for the GIL between NumPy's short loops."""


def _in_children(pool: ThreadPoolExecutor, experiments: Mapping[str, Experiment]) -> list[Row]:
    """Nothing is timed, so the experiments run side by side."""
    return list(itertools.chain(*pool.map(run_in_child, experiments.keys(), experiments.values())))


def _comparisons(cubin: bytes, row: Function, blocks: range) -> dict[str, Experiment]:
    shares = (blocks[first : first + _BLOCKS_PER_CHILD] for first in range(0, len(blocks), _BLOCKS_PER_CHILD))
    return {
        f"{row.function} from block {share[0]}": partial(
            functions.compare, cubin, row.function, {block: row.checksums[block] for block in share}
        )
        for share in shares
    }


def run(*, is_quick: bool, announce: Announce) -> Results:
    session = Session("arithmetic", is_quick=is_quick, announce=announce)
    session.require_hopper()
    results, cubin = session.results, compile_all()
    seeds = 1 if is_quick else -(-_DOTS // dots.DOTS_PER_SEED)
    points, blocks = (_QUICK_POINTS, _QUICK_BLOCKS) if is_quick else (_POINTS, range(BLOCKS))
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_WORKERS)) as pool:
        announce("the tensor instructions and the special functions")
        experiments: dict[str, Experiment] = {
            f"{each.instruction} {each.types}": partial(dots.measure, cubin, each, seeds) for each in VARIANTS
        }
        experiments |= {name: partial(functions.measure, cubin, name, points) for name in FUNCTIONS}
        results.rows += _in_children(pool, experiments)
        for row in results.of(Function):
            announce(f"the model of {row.function}")
            rows = _in_children(pool, _comparisons(cubin, row, blocks))
            results.rows += [each for each in rows if not isinstance(each, Agreement)]
            if parts := [each for each in rows if isinstance(each, Agreement)]:
                results.rows.append(functions.combined(parts))
    return results
