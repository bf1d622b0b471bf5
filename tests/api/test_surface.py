"""What is public is promised. A change to `surface.txt` may only add to it."""

import inspect
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pushtrace
from pushtrace import arithmetic, pytest_plugin
from pushtrace.verbs.selecting import Select

PROMISED = Path(__file__).with_name("surface.txt")


def signature_of(function: object) -> str:
    """Without annotations, whose spelling depends on the Python."""
    signature = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(parameters))


def members_of(kind: type) -> Iterator[str]:
    ours = [base for base in kind.__mro__ if base.__module__.startswith("pushtrace")]
    names = {name for base in ours for name in vars(base)} | set(
        re.findall(r"self\.(\w+) = ", inspect.getsource(kind))
    )
    for name in sorted(name for name in names if name == "__call__" or not name.startswith("_")):
        member = getattr(kind, name, None)
        yield name + (signature_of(member) if inspect.isfunction(member) else "")


def surface() -> Iterator[str]:
    yield f"**select: {', '.join(Select.__annotations__)}"
    for module in (pushtrace, pytest_plugin, arithmetic):
        for name in module.__all__:
            value, label = getattr(module, name), f"{module.__name__}.{name}"
            yield (
                f"{label}: {', '.join(members_of(value))}".strip()
                if inspect.isclass(value)
                else label + signature_of(value)
            )


def test_the_public_surface_is_as_promised() -> None:
    assert list(surface()) == PROMISED.read_text().splitlines()


def test_every_public_name_is_documented() -> None:
    page = (Path(__file__).parents[2] / "docs" / "python-api.md").read_text()
    assert [name for name in pushtrace.__all__ if not re.search(rf"(`|pushtrace\.){name}\b", page)] == []
    assert [name for name in pushtrace.__all__ if not getattr(pushtrace, name).__doc__] == []


def test_importing_loads_nothing_more() -> None:
    script = "import sys, pushtrace; print([name for name in sys.modules if name.startswith('pushtrace.')])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_no_name_needs_unix_an_extra_or_the_command_line() -> None:
    absent = "fcntl=None, resource=None, pyarrow=None, perfetto=None, click=None"
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.modules.update({absent}); from pushtrace import *"],
        check=True,
    )
