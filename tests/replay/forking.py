"""Runs pushtrace on the fake driver, each time in a new process that is forked from a waiting Python.

That Python has imported pushtrace, and has never used the driver, so each child has a GPU of its own.
"""

import gc
import importlib
import os
import pickle
import sys
import traceback
import warnings
from pathlib import Path

import pushtrace
from pushtrace import cli
from pushtrace.hw.classes import methods_of

HOPPER_CLASSES = (0xC86F, 0xCBC0, 0xC8B5)
IMPORTED = ("replay.command", "replay.freeze.command", "replay.swap", "replay.text", "text.names")


def command(*arguments):
    sys.argv = ["pushtrace", *map(str, arguments)]
    cli.main()


def model(capsule, runs, options):
    """Leave what each run gave or raised in `results`, with the warnings and the process's mappings."""
    results = []
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            with pushtrace.load(capsule, **options) as loaded:
                for name, inputs in runs:
                    try:
                        results.append(loaded.run(name, **inputs))
                    except pushtrace.PushtraceError as error:
                        results.append(str(error))
        except pushtrace.PushtraceError as error:
            results.append(str(error))
    found = results, [str(each.message) for each in warned], Path("/proc/self/maps").read_text()
    Path("results").write_bytes(pickle.dumps(found))


def run_as_child(folder, environment, function, arguments):
    os.chdir(folder)
    for name, value in environment.items():
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = str(value)
    for descriptor, name in enumerate((os.devnull, "stdout", "stderr")):
        os.dup2(os.open(name, os.O_RDWR | os.O_CREAT), descriptor)
    try:
        status = globals()[function](*arguments)
    except SystemExit as ending:
        status = ending.code
    except BaseException:
        traceback.print_exc()
        status = 99
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status or 0)


if __name__ == "__main__":
    for module in IMPORTED:
        importlib.import_module(f"pushtrace.{module}")
    importlib.import_module("numpy.ma")
    # This loads the core and the tables of methods.
    pushtrace.check(Path(__file__).parents[1] / "frozen" / "v2" / "graph_branched.pushtrace")
    for number in HOPPER_CLASSES:
        methods_of(number)
    gc.freeze()
    while sys.stdin.buffer.peek():
        request = pickle.load(sys.stdin.buffer)
        if not (child := os.fork()):
            run_as_child(*request)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
