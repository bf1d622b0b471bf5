"""Tab completion, typed into real shells."""

import os
import pty
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.trace.builder import sample

LIMIT_S = 60
SETUP = {
    "bash": (["--norc", "--noprofile"], 'eval "$(pushtrace completion bash)"'),
    "zsh": (["-f"], 'bindkey -e; autoload compinit; compinit -D -u; eval "$(pushtrace completion zsh)"'),
}
TYPED_AND_MEANT = {
    "expl\t": "explain",
    "dump ru\t --lev\t me\t": "dump run-1 --level methods",
    "diff run-1/\t ol\tn\t": "diff run-1/100.pushtrace old/night",
    "stats my\t": "stats my run",
    "decode rules\t --arch ho\t": "decode rules.bin --arch hopper",
    "corpus path mems\t": "corpus path memset",
}


@pytest.fixture
def folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    (tmp_path / "old").mkdir()
    for name in ("run-1", "old/night", "my run"):
        sample().write(tmp_path / name)
    (tmp_path / "rules.bin").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    return tmp_path


def require(shell: str) -> None:
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")


def read_until(screen: int, wanted: bytes) -> None:
    shown = b""
    while wanted not in shown:
        assert select.select([screen], [], [], LIMIT_S)[0], shown
        shown += os.read(screen, 4096)


@pytest.mark.parametrize("shell", SETUP)
def test_pressing_tab(folder: Path, shell: str) -> None:
    require(shell)
    options, setup = SETUP[shell]
    screen, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    environment = os.environ | {"PS1": "ready>", "TERM": "xterm", "INPUTRC": os.devnull}
    with subprocess.Popen(
        [shell, *options, "-i"], env=environment, start_new_session=True, **streams
    ) as process:
        try:
            read_until(screen, b"ready>")
            # Enter logs the line's words, while completion still runs the program itself.
            logger = 'log() { echo "$*" >> typed; echo $((6 * 7))done; }'
            for line in (
                f"{setup}; {logger}; log",
                *(f"pushtrace {keys}\x01log " for keys in TYPED_AND_MEANT),
            ):
                os.write(screen, f"{line}\n".encode())
                read_until(screen, b"42done")
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)
    typed = [
        line.removeprefix("pushtrace ").rstrip("/") for line in (folder / "typed").read_text().splitlines()
    ]
    assert typed[1:] == list(TYPED_AND_MEANT.values())


def test_fish(folder: Path) -> None:
    require("fish")
    lines = ("pushtrace stats ru", "pushtrace stats run-1 --by k")
    script = "pushtrace completion fish | source; " + "; ".join(f"complete -C '{line}'" for line in lines)
    assert subprocess.check_output(["fish", "--no-config", "-c", script], text=True).split() == [
        "run-1",
        "kernel",
    ]
