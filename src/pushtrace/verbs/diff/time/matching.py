"""Which kind of step, and which source line, of one side stands for which of the other."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from pushtrace.trace.call_sites import Site
from pushtrace.verbs.diff.align import Pairing, pair_up
from pushtrace.verbs.diff.time.costs import By, Costs
from pushtrace.verbs.diff.time.noise import Measure

_ALIKE = 0.5


def _similarity(a: Costs, b: Costs) -> float:
    """The share of their launches and their calls that two steps have in common."""
    shares = []
    for by in (By.KERNEL_LAUNCHES, By.API_CALLS):
        x, y = a.tables[by], b.tables[by]
        counts = [(x.get(key, Measure()).value, y.get(key, Measure()).value) for key in x | y]
        shares.append(sum(map(min, counts)) / (sum(map(max, counts)) or 1))
    # Kernels decide. The calls tell apart steps that run the same ones, such as with and without a graph.
    return 0.75 * shares[0] + 0.25 * shares[1]


def pair_kinds(a: Mapping[int, Costs], b: Mapping[int, Costs]) -> Pairing[int]:
    """Each side has its costliest kind first. The most similar kinds pair first.

    A change may replace all of a step's kernels, so a side's costliest kind is paired even if none is like
    it. It takes the kind with the most steps that is left.
    """
    only_a, only_b, pairs = list(a), list(b), []
    scores = {(x, y): _similarity(a[x], b[y]) for x, y in itertools.product(a, b)}
    alike = sorted((pair for pair in scores if scores[pair] >= _ALIKE), key=lambda pair: -scores[pair])
    costliest = [(x, y) for x, y in scores if x == only_a[0] or y == only_b[0]]
    for x, y in alike + sorted(costliest, key=lambda pair: -min(a[pair[0]].steps, b[pair[1]].steps)):
        if x in only_a and y in only_b:
            pairs.append((x, y))
            only_a.remove(x)
            only_b.remove(y)
    return Pairing(pairs, only_a, only_b)


class _Line(NamedTuple):
    file: str
    """Without its folder."""
    function: str
    number: int
    work: frozenset[str]
    """Its kernels or, if it runs none, its APIs."""
    site: Site


def _lines(costs: Costs) -> list[_Line]:
    work: dict[Site, frozenset[str]] = {}
    for by in (By.LINE_API_CALLS, By.LINE_KERNEL_LAUNCHES):
        names = defaultdict(set)
        for site, name in costs.tables[by]:
            names[site].add(name)
        work |= {site: frozenset(own) for site, own in names.items()}
    lines = (
        _Line(PurePosixPath(site.file).name, site.function, site.line or site.offset or 0, own, site)
        for site, own in work.items()
    )
    return sorted(lines, key=lambda line: line[:3])


_KEYS: list[Callable[[_Line], Hashable]] = [
    lambda line: line[:4],
    lambda line: (line.function, line.work),
    lambda line: line.work,
]


def pair_lines(a: Costs, b: Costs) -> dict[Site, Site]:
    """B's line for each of A's that has one. The files may have been edited, moved or renamed.

    Lines that do the same work pair first. One whose work changed has moved as far as its nearest neighbour.
    """
    pairs, only_a, only_b = pair_up(_lines(a), _lines(b), _KEYS)
    found = {x.site: y.site for x, y in pairs}
    free = {line[:3]: line.site for line in only_b}
    for line in only_a:
        neighbours = [(x, y) for x, y in pairs if x[:2] == line[:2]]
        neighbours.sort(key=lambda pair: abs(pair[0].number - line.number))
        places = [(y.file, y.function, y.number + line.number - x.number) for x, y in neighbours[:2]]
        if place := next((each for each in (*places, line[:3]) if each in free), None):
            found[line.site] = free.pop(place)
    return found
