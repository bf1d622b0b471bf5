"""Every verb's help has an example, and every example is a command that the verb accepts."""

import shlex
from collections.abc import Iterator

import click
import pytest

from pushtrace import cli
from tests.cli.runner import Run


def verbs(group: click.Group = cli._pushtrace, *above: str) -> Iterator[tuple[str, ...]]:
    context = click.Context(group)
    for name in group.list_commands(context):
        yield (*above, name)
        if isinstance(command := group.get_command(context, name), click.Group):
            yield from verbs(command, *above, name)


def parse(words: list[str]) -> list[str]:
    """Return the verbs that they name, and run none."""
    command, context, names = cli._pushtrace, click.Context(cli._pushtrace), []
    while isinstance(command, click.Group):
        name, command, words = command.resolve_command(context, words)
        names.append(name)
    command.make_context(name, words)
    return names


@pytest.mark.parametrize("verb", list(verbs()), ids=" ".join)
def test_the_examples_parse(run: Run, verb: tuple[str, ...]) -> None:
    _, heading, examples = run(*verb, "--help").stdout.partition("\n  Example:\n")
    commands = [shlex.split(line, comments=True) for line in examples.splitlines()]
    assert heading
    assert commands
    for program, *words in commands:
        assert (program, tuple(parse(words)[: len(verb)])) == ("pushtrace", verb)
