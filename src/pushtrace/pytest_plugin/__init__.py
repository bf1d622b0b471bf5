"""`pytest --pushtrace`: budgets for what a test sends to the GPU.

Every pytest in the environment imports this, so the reader and the model wait until something is measured.
"""

import pytest

from pushtrace.pytest_plugin.usage import GpuBudget, GpuUsage

__all__ = ["GpuBudget", "GpuUsage"]

# An older pytest may not know our kind of hook wrapper, and must go on working.
pytest_plugins = [f"{__name__}.hooks"] if int(pytest.__version__.partition(".")[0]) >= 8 else []
