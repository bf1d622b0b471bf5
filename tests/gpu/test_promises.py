"""A program behaves the same in every mode, and every record written survives SIGKILL."""

import signal

import pytest

from tests.gpu.drivers.kills import KILLS
from tests.gpu.recorded import Kernel, read_recording
from tests.gpu.runs import RunName, case, recorded_runs

pytestmark = pytest.mark.gpu

# As in endings.cu.
STATUSES = {"exit": 3, "_exit": 4, "fork": 0, "SIGSEGV": -signal.SIGSEGV, "SIGTRAP": -signal.SIGTRAP}
LAST_WORD = 0x600D
LAST_KERNEL = Kernel(grid=(7, 1, 1), block=(1, 1, 1))


@pytest.mark.parametrize("run", recorded_runs("kills"), indirect=True, ids=str)
def test_completed_launches_survive_sigkill(run, record_property):
    kills = run.seen["kills"]
    logged = [kill["logged"] for kill in kills]
    record_property("kills", len(kills))
    record_property("launches logged", f"{min(logged)} to {max(logged)}")

    sound = {"status": -signal.SIGKILL, "mode": run.name.mode, "complete": False, "in_order": True}
    assert [kill for kill in kills if not sound.items() <= kill.items()] == []
    assert [kill for kill in kills if kill["recorded"] < kill["logged"]] == []
    assert len(kills) == KILLS, "time ran out, though the kills that were made lost nothing"


@pytest.mark.parametrize("ending", STATUSES)
@pytest.mark.parametrize(
    ("reference", "run"), [case(RunName("endings"), name) for name in recorded_runs("endings")], indirect=True
)
def test_output_errno_signals_and_status_are_the_same(reference, run, ending):
    unrecorded, recorded = reference.seen[ending], run.seen[ending]
    assert unrecorded["status"] == STATUSES[ending], unrecorded
    assert "faults 1, traps 1, handlers kept 1" in unrecorded["stdout"]
    assert (recorded["status"], recorded["stdout"]) == (unrecorded["status"], unrecorded["stdout"]), recorded
    # `record` itself says that a killed program's recording is incomplete.
    own_errors = [line for line in recorded["stderr"].splitlines() if "is incomplete" not in line]
    assert own_errors == unrecorded["stderr"].splitlines()


@pytest.mark.parametrize("ending", ["exit", "_exit", "fork"])
@pytest.mark.parametrize("run", recorded_runs("endings"), indirect=True, ids=str)
def test_the_last_launch_is_not_stranded(run, ending):
    assert run.seen[ending]["last_word"] == LAST_WORD, run.seen[ending]
    recorded = read_recording(run.folder / f"trace-{ending}")
    assert [kernel for entry in recorded.entries for kernel in entry.kernels][-1] == LAST_KERNEL
    assert (recorded.mode, recorded.complete, recorded.lost) == (run.name.mode, True, 0), recorded.notes
