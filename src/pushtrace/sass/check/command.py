"""`pushtrace sass check`: hazards that the control fields leave open."""

import contextlib
import json
from pathlib import Path

import click

from pushtrace.errors import FINDINGS, PushtraceError
from pushtrace.sass.check.json_output import report_json
from pushtrace.sass.check.report import check_kernels
from pushtrace.sass.check.text import report_lines, with_progress
from pushtrace.sass.cubin.files import disassembled
from pushtrace.sass.options import kernels_of, selects_kernels
from pushtrace.text.parameters import example
from pushtrace.text.terminal import keeping_status, print_lines, print_warnings
from pushtrace.trace.selection import Selection


@click.command(
    "check",
    short_help="Find short stalls, missing waits, stale reuse and barrier faults.",
    epilog=example("sass check kernels.cubin", "sass check libmine.so --arch sm_90 --kernel gemm --json"),
)
@selects_kernels
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
def command(path: Path, selection: Selection, arch: str | None, as_json: bool) -> int:
    """Find the hazards that the control fields leave open, each with both instructions and the fix.

    FILE is whatever `sass show` takes. The rules are those of sm_90; other architectures are labelled
    unvalidated. The status is 1 with findings. Without, it is 0 if all the selected code was analysed, and
    otherwise 2.
    """
    left_out: list[str] = []
    with contextlib.closing(kernels_of(path, selection, arch, left_out.append)) as kernels:
        report = check_kernels(with_progress(disassembled(kernels)))
    report.left_out = left_out
    with keeping_status():
        print_lines([json.dumps(report_json(report))] if as_json else report_lines(report))
    print_warnings(left_out)
    if not report.findings and not report.is_complete:
        raise PushtraceError(
            "a hazard may lie in the code that was not analysed: review it by hand, or leave it out with "
            "--kernel or --arch"
        )
    return FINDINGS if report.findings else 0
