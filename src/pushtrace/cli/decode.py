"""`pushtrace decode`: the methods or operations in a bare pushbuffer file."""

import itertools
from collections.abc import Iterator

import click

from pushtrace.errors import PushtraceError
from pushtrace.hw.classes import ARCHITECTURES
from pushtrace.hw.methods import ChannelDecoder
from pushtrace.hw.runs import RunDecoder
from pushtrace.trace.bare import display_name, read_bare
from pushtrace.views.methods import method_json
from pushtrace.views.runs import text_blocks
from pushtrace.views.terminal import print_json_lines, print_lines, warn

_BLOCK_LINES = 512


@click.command("decode", short_help="Decode a bare pushbuffer file from another tool.")
@click.argument("file")
@click.option(
    "--arch",
    type=click.Choice(list(ARCHITECTURES), case_sensitive=False),
    required=True,
    help="The GPU that the commands are for. Subchannel 1 is its compute engine and 4 its copy engine, "
    "until a SET_OBJECT says otherwise.",
)
@click.option(
    "--level", type=click.Choice(["methods", "ops"]), default="methods", help="What a line stands for."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, with no data folded.")
def command(file: str, arch: str, level: str, as_json: bool) -> None:
    """Decode one channel's pushbuffer bytes, from FILE or from standard input (-).

    FILE is binary, or text with 32-bit words in hex.
    """
    decoder, data = RunDecoder.for_arch(arch), read_bare(file)
    if level == "ops":
        _print_operations(data, arch, decoder, as_json)
    elif as_json:
        print_json_lines(map(method_json, decoder.decode(data)))
    else:
        print_lines(text_blocks(decoder, data))
    if decoder.no_op_words:
        warn(f"{_counted(decoder.no_op_words, 'word')} wrote no method (NOPs, or headers with a count of 0)")
    if decoder.unknown_methods:
        warn(f"{_counted(decoder.unknown_methods, 'method')} had no name on {arch}: is --arch right?")
    if decoder.pending_words:
        raise PushtraceError(
            f"{display_name(file)} is cut short: its last packet lacks "
            f"{_counted(decoder.pending_words, 'word')}, so append the channel's next segment"
        )


def _print_operations(data: bytes, arch: str, decoder: ChannelDecoder, as_json: bool) -> None:
    # Importing the model takes as long as decoding the methods of a megabyte or two.
    from pushtrace.model import BareModel, Operation
    from pushtrace.views.ops import op_json, op_lines

    def operations() -> Iterator[Operation]:
        """With their positions counted from the start of the file."""
        decoder.skip(data)
        model = BareModel(arch)
        for work in model.feed_files([data]):
            for operation in work.operations:
                operation.position += work.origin.start
                yield operation
        # A packet that is cut short is trouble at every level, and is reported as that.
        if (owed := model.unfinished()) and not decoder.pending_words:
            warn(f"{owed}, so it is not listed")

    if as_json:
        print_json_lines(map(op_json, operations()))
    else:
        print_lines(_in_blocks(op_lines(operations())))


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _in_blocks(lines: Iterator[str]) -> Iterator[str]:
    """A write for each line would cost as much as decoding it."""
    while block := list(itertools.islice(lines, _BLOCK_LINES)):
        yield "\n".join(block)
