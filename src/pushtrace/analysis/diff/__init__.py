"""Comparing what two runs, two steps or two bare files told the GPU. docs/diff.md has the rules."""

from pushtrace.analysis.diff.changes import Change
from pushtrace.analysis.diff.comparison import (
    Comparison,
    Summary,
    compare_files,
    compare_recordings,
    compare_steps,
)
from pushtrace.analysis.diff.sides import Place

__all__ = ["Change", "Comparison", "Place", "Summary", "compare_files", "compare_recordings", "compare_steps"]
