"""A diagnosis as text: the account, the findings and the one-off costs."""

from collections.abc import Iterator

import numpy as np

from pushtrace.text.names import short_name, short_names
from pushtrace.text.tables import table_lines
from pushtrace.text.terminal import printable
from pushtrace.text.units import counted, measured_duration, percent
from pushtrace.text.wrapping import listed, wrapped
from pushtrace.trace.call_sites import site_name
from pushtrace.verbs.explain.account.causes import CAUSE_NAMES, GPU_WORK, Cause
from pushtrace.verbs.explain.diagnosis import Account, Diagnosis
from pushtrace.verbs.explain.kernel_times import KernelTotals
from pushtrace.verbs.explain.patterns.pattern import LEAST_SHARE, Pattern
from pushtrace.verbs.explain.periods import time_a_step

_MOST_PARTS = 4


def account_parts(account: Account) -> list[tuple[Cause | None, int]]:
    """GPU work first, and then the largest. Those under 1% are one part, with no cause."""
    ordered = sorted(account.amounts_ns.items(), key=lambda pair: (pair[0] not in GPU_WORK, -pair[1]))
    parts: list[tuple[Cause | None, int]] = [
        pair for pair in ordered if pair[1] >= LEAST_SHARE * account.total_ns
    ]
    rest_ns = account.total_ns - sum(amount_ns for _, amount_ns in parts)
    return [*parts, (None, rest_ns)] if rest_ns else parts


def part_name(cause: Cause | None, *, has_times: bool) -> str:
    if cause is Cause.KERNELS and not has_times:
        return "kernels and copies, at least"
    return "the rest" if cause is None else CAUSE_NAMES[cause]


def account_heading(account: Account) -> str:
    return "Where a step's time goes, on average" if account.steps else "Where the time goes"


def account_lines(account: Account, *, has_times: bool) -> Iterator[str]:
    yield f"{account_heading(account)}:"
    rows = [
        (
            percent(ns, account.total_ns),
            measured_duration(ns / max(account.steps, 1)),
            part_name(cause, has_times=has_times),
        )
        for cause, ns in account_parts(account)
    ]
    yield from table_lines(rows, ">><", indent=2)


def loss_text(pattern: Pattern, account: Account) -> str:
    if not pattern.lost_ns:
        return "no time lost" if pattern.is_measured else "cost not measured"
    lost = time_a_step(pattern.lost_ns, pattern.steps)
    if pattern.name == "gpu_bound":
        lost = f"only {lost}"
    share = percent(pattern.lost_ns, account.total_ns)
    if pattern.steps == account.steps:
        return f"{lost} lost ({share})"
    return f"{lost} lost in {counted(pattern.steps, 'step')} ({share} of the time of all {account.steps:,})"


def cure_text(pattern: Pattern) -> str:
    if not pattern.lost_ns or pattern.name == "gpu_bound":
        return pattern.cure
    return f"{pattern.cure} The gain is at most {time_a_step(pattern.gain_at_most_ns, pattern.steps)}."


def _see_calls(examples: list[range]) -> str:
    if not examples:
        return ""
    spans = (f"{calls.start}" if len(calls) == 1 else f"{calls.start}-{calls[-1]}" for calls in examples)
    return f" See {'call' if sum(map(len, examples)) == 1 else 'calls'} {', '.join(spans)}."


def _pattern_lines(number: int, pattern: Pattern, account: Account) -> Iterator[str]:
    yield f"{number}. {pattern.title}: {loss_text(pattern, account)}"
    yield from wrapped(pattern.evidence + _see_calls(pattern.examples), "   ")
    for site, lost_ns in pattern.lines:
        share = min(lost_ns / max(pattern.lost_ns, 1), 1)
        yield f"   {share:4.0%} {pattern.preposition} {printable(site_name(site))}"
    yield from wrapped(f"Cure: {cure_text(pattern)}", "   ")


def finding_lines(patterns: list[Pattern], account: Account) -> Iterator[str]:
    for number, pattern in enumerate(patterns, 1):
        if number > 1:
            yield ""
        yield from _pattern_lines(number, pattern, account)


def kernels_heading(totals: KernelTotals, steps: int) -> str:
    missing = f" (and {totals.untimed:,} more without times)" if totals.untimed else ""
    where = f" in {counted(steps, 'step')}" if steps else ""
    launches = counted(totals.timed, "launch", "launches")
    return f"Costliest kernels{where}, of {measured_duration(totals.gpu_ns)} in {launches}{missing}"


def kernel_lines(totals: KernelTotals, steps: int) -> Iterator[str]:
    """A heading and a table, or nothing if no kernel has times."""
    if not (kernels := totals.costliest):
        return
    yield f"{kernels_heading(totals, steps)}:"
    names = short_names(each.kernel for each in kernels if each.kernel)
    rows = [
        (
            percent(gpu_ns, totals.gpu_ns),
            measured_duration(gpu_ns),
            f"{count:,} ×",
            measured_duration(gpu_ns / count),
            names[kernel] if kernel else short_name(None),
        )
        for kernel, count, gpu_ns in kernels
    ]
    yield from table_lines(rows, ">>>><", indent=2)


def one_off_accounts(diagnosis: Diagnosis) -> dict[str, Account]:
    """Of the periods that the findings leave out, by a label."""
    periods = diagnosis.periods
    is_step, is_left_out = periods.is_step, ~periods.is_counted
    is_before_steps = np.cumsum(is_step) == 0
    parts = {
        "start-up": is_left_out & is_before_steps,
        "warm-up": is_left_out & is_step,
        "other work": is_left_out & ~is_step & ~is_before_steps,
    }
    return {label: diagnosis.account(chosen) for label, chosen in parts.items() if chosen.any()}


def one_off_facts(diagnosis: Diagnosis, *, has_times: bool) -> Iterator[tuple[str, str]]:
    for label, account in one_off_accounts(diagnosis).items():
        if account.total_ns >= LEAST_SHARE * diagnosis.amounts_ns.sum():
            parts = sorted(account_parts(account), key=lambda pair: -pair[1])[:_MOST_PARTS]
            shares = listed(
                f"{measured_duration(ns)} {part_name(cause, has_times=has_times)}" for cause, ns in parts
            )
            steps = f" in {counted(account.steps, 'step')}" if account.steps else ""
            yield label, f"{measured_duration(account.total_ns)}{steps}: {shares}"


def slowest_rows(diagnosis: Diagnosis) -> list[tuple[str, str, str, str]]:
    """A row for each of the slowest steps, and then for each of the slowest calls."""
    rows = [
        (
            f"step {step}",
            measured_duration(ns),
            "warm-up" if warm_up else "outlier",
            f"mostly {CAUSE_NAMES[cause]}",
        )
        for step, warm_up, ns, cause in diagnosis.slowest_steps
    ]
    for call, api, host_ns, busy_ns, step, site in diagnosis.slowest_calls:
        remarks = [] if step is None else [f"in step {step}"]
        if site:
            remarks.append(f"at {site_name(site)}")
        if busy_ns and 2 * busy_ns > host_ns:
            remarks.append(f"with the GPU busy for {busy_ns / host_ns:.0%} of it")
        rows.append((f"call {call}", measured_duration(host_ns), api, ", ".join(remarks)))
    return rows


def one_off_lines(diagnosis: Diagnosis, *, has_times: bool) -> Iterator[str]:
    for label, text in one_off_facts(diagnosis, has_times=has_times):
        yield from wrapped(text, f"  {label:10} ")
    if rows := slowest_rows(diagnosis):
        yield from table_lines(rows, "<><<", indent=2)
    for number, pattern in enumerate(diagnosis.one_off_patterns, len(diagnosis.patterns) + 1):
        yield from _pattern_lines(number, pattern, diagnosis.one_off)
