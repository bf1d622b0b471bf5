"""What recording costs a CUDA program, beside no recording and beside NVIDIA's and PyTorch's profilers.

    python benchmarks/overhead.py [--parts launches,torch,long] [--only relay,trap] [--json FILE]

A group has one process for each technique. They take short turns in rotating order, so that drift in the
machine falls on all alike, and several groups even out the luck of single processes. Techniques that are far
from the baseline need fewer of both. A process counts only if its recording proves to be whole.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import long_run
import overhead_report
import toolkit
from players import BASELINE, CONTROL, TECHNIQUES, Player
from toolkit import ProgramError

HERE = Path(__file__).resolve().parent
PARTS = ("launches", "torch", "long")
NEAR_BASELINE = (BASELINE, CONTROL, "relay", "no-times", "paused")
SLOW_FOR_LAUNCHES = ("trap", "watch", "stacks", "nsys")
SLOW_FOR_TORCH = ("trap", "stacks", "torch.profiler")
ROUNDS_FOR_A_SLOW_TURN = 4
# Every PyTorch process starts at once, so that all import together, and each needs a core for that.
TORCH_GROUPS = 3

Group = list[Player]


class Benchmark(contextlib.ExitStack):
    def __init__(self, arguments: argparse.Namespace, workspace: Path) -> None:
        super().__init__()
        self.groups: list[Group] = []
        self.figures: dict[str, float] = {}
        self.problems: list[str] = []
        self._workspace = workspace
        self._rounds = arguments.rounds
        self._working = {BASELINE, *arguments.only}
        self._start = time.monotonic()
        if "nsys" in self._working and not toolkit.find_nsys():
            self.tell("Nsight Systems is not installed, so it is left out")
            self._working.remove("nsys")

    def tell(self, progress: str) -> None:
        print(f"{time.monotonic() - self._start:5.1f} s  {progress}", file=sys.stderr)

    def start_group(self, program: list[str], slow: tuple[str, ...]) -> Group:
        name = f"{Path(program[-1]).stem}-{len(self.groups)}"
        group = [
            self.enter_context(Player(program, technique, self._workspace / f"{name}-{technique}"))
            for technique in (*NEAR_BASELINE, *slow)
            if technique in self._working
        ]
        for player in group:
            player.send("prepare")
        self.groups.append(group)
        return group

    @contextlib.contextmanager
    def _dropping_on_failure(self, player: Player) -> Iterator[None]:
        """A process that fails is left out, and the others still count."""
        try:
            yield
        except ProgramError as error:
            self.problems.append(str(error))
            player.close()
            next(group for group in self.groups if player in group).remove(player)

    def for_each(self, groups: list[Group], act: Callable[[Player], object]) -> None:
        for player in [player for group in groups for player in group]:
            with self._dropping_on_failure(player):
                act(player)

    def play(self, group: Group) -> None:
        for round_ in range(self._rounds):
            first = round_ % max(1, len(group))
            for player in group[first:] + group[:first]:
                if player.technique in NEAR_BASELINE or round_ % ROUNDS_FOR_A_SLOW_TURN == 0:
                    with self._dropping_on_failure(player):
                        player.turns.append(player.ask("turn"))

    def measure_idling(self, group: Group) -> None:
        def note_share(player: Player) -> None:
            self.figures[f"idle, {player.technique}, % of a core"] = 100 * player.receive()["core_share"]

        def time_waking(player: Player) -> None:
            waking_us[player.technique] = player.ask("wake")["microseconds"]

        self.for_each([group], lambda player: player.send("idle"))
        self.for_each([group], note_share)
        waking_us: dict[str, float] = {}
        self.for_each([[player for player in group if player.technique in (BASELINE, "relay")]], time_waking)
        if waking_us.keys() == {BASELINE, "relay"}:
            self.figures["first launch + sync after idling, µs unrecorded"] = waking_us[BASELINE]
            self.figures["first launch + sync after idling, µs added"] = (
                waking_us["relay"] - waking_us[BASELINE]
            )

    def measure_launches(self, program: list[str], count: int) -> None:
        for number in range(count):
            earlier = list(self.groups)
            group = self.start_group(program, SLOW_FOR_LAUNCHES if number < 2 else ())
            # Nothing may be starting or finishing while turns are timed.
            self.for_each(earlier, Player.wait)
            self.for_each([group], Player.receive)
            self.tell(f"launches: group {number + 1} of {count}")
            self.play(group)
            if number == count - 1:
                self.measure_idling(group)
            self.for_each([group], Player.dismiss)

    def measure_started(self, groups: list[Group]) -> None:
        self.for_each(groups, Player.receive)
        for number, group in enumerate(groups):
            self.tell(f"PyTorch: group {number + 1} of {len(groups)}")
            self.play(group)
        self.for_each(groups, Player.dismiss)

    def verify(self) -> None:
        """This comes after all turns, so that it cannot disturb one."""

        def reject_if_faulty(player: Player) -> None:
            if found := faults[player].result():
                raise ProgramError(f"{player.folder.name}: {'; '.join(found)}")

        self.tell("checking the recordings")
        self.for_each(self.groups, Player.wait)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            faults = {player: pool.submit(player.faults) for group in self.groups for player in group}
        self.for_each(self.groups, reject_if_faulty)

    def measure_long_run(self, program: list[str]) -> None:
        self.tell(f"{long_run.LAUNCHES:,} launches")
        try:
            for name, value in long_run.figures(program, self._workspace):
                self.tell(f"{name}: {value:,.3f}")
                self.figures[name] = value
        except ProgramError as error:
            self.problems.append(str(error))


def build_launch_costs(workspace: Path) -> list[str]:
    if not (nvcc := toolkit.find_nvcc()):
        raise ProgramError("nvcc is not on the PATH; install the CUDA toolkit")
    toolkit.compile_cuda(nvcc, HERE / "launch_costs.cu", workspace / "launch_costs")
    return [str(workspace / "launch_costs")]


def start_torch(benchmark: Benchmark) -> list[Group]:
    if not (python := toolkit.find_python_with("torch")):
        benchmark.tell("neither this Python nor python3 on the PATH has PyTorch, so it is left out")
        return []
    program = [python, str(HERE / "training_step.py")]
    return [
        benchmark.start_group(program, () if number else SLOW_FOR_TORCH) for number in range(TORCH_GROUPS)
    ]


def run(benchmark: Benchmark, arguments: argparse.Namespace, workspace: Path) -> None:
    def save() -> None:
        report = {"machine": machine, "results": rows, "figures": benchmark.figures}
        if arguments.json:
            arguments.json.write_text(json.dumps(report | {"problems": benchmark.problems}) + "\n")

    torch_groups = start_torch(benchmark) if "torch" in arguments.parts else []
    launch_costs = build_launch_costs(workspace) if {"launches", "long"} & set(arguments.parts) else []
    machine = overhead_report.describe_machine()
    benchmark.measure_started(torch_groups)
    if "launches" in arguments.parts:
        benchmark.measure_launches(launch_costs, arguments.groups)
    benchmark.verify()

    # Shown at once, since a slow reader can make the long run take longer than anyone waits.
    rows = overhead_report.summarise(benchmark.groups)
    overhead_report.print_ratios(machine, rows)
    sys.stdout.flush()
    save()
    if "long" in arguments.parts:
        benchmark.measure_long_run(launch_costs)
    overhead_report.print_goals(rows, benchmark.figures)
    save()


def parse_arguments() -> argparse.Namespace:
    def some_of(choices: tuple[str, ...], purpose: str) -> dict:
        def parse(text: str) -> list[str]:
            if unknown := set(text.split(",")) - set(choices):
                raise argparse.ArgumentTypeError(f"{min(unknown)} is not one of {', '.join(choices)}")
            return text.split(",")

        return {
            "type": parse,
            "default": choices,
            "metavar": "A,B",
            "help": f"{purpose}: {', '.join(choices)}",
        }

    def positive(text: str) -> int:
        if int(text) < 1:
            raise ValueError(text)
        return int(text)

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", **some_of(PARTS, "what to measure"))
    parser.add_argument("--only", **some_of(TECHNIQUES[1:], "what to set against the baseline"))
    parser.add_argument("--groups", type=positive, default=5, help="groups for the launch benchmarks (5)")
    parser.add_argument("--rounds", type=positive, default=12, help="rounds of turns in each group (12)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    with (
        tempfile.TemporaryDirectory(prefix="pushtrace-overhead-") as workspace,
        Benchmark(arguments, Path(workspace)) as benchmark,
    ):
        try:
            run(benchmark, arguments, Path(workspace))
        except ProgramError as error:
            print(error, file=sys.stderr)
            return 2
    for problem in benchmark.problems:
        print(f"not counted: {problem}", file=sys.stderr)
    return 1 if benchmark.problems else 0


if __name__ == "__main__":
    sys.exit(main())
