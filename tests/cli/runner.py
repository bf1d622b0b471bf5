"""Runs the command line without the cost of a new Python."""

import contextlib
import io
import json
import sys
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

from pushtrace import cli


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def documents(self) -> list[dict]:
        return [json.loads(line) for line in self.stdout.splitlines()]


Run = Callable[..., Result]


def run_in_process(*arguments: object) -> Result:
    stdout, stderr, status = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["pushtrace", *map(str, arguments)]),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            cli.main()
        except SystemExit as ending:
            status = ending.code
    return Result(status, stdout.getvalue(), stderr.getvalue())
