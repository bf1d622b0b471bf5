"""Each rank of a job gets a recording of its own, whichever launcher starts it."""

import re
from collections import Counter

import pytest

import pushtrace
from benchmarks import toolkit
from pushtrace.trace.runs import Origin
from tests.gpu.catalog import CATALOG
from tests.gpu.programs import Programs
from tests.gpu.runs import USUAL_MODE, RunName, needs_the_gpu, usual_run

pytestmark = pytest.mark.gpu

MPI_LAUNCHES = 10  # as in mpi_ranks.cu


def launch_calls(process: pushtrace.Process) -> list[pushtrace.Call]:
    assert (process.complete, process.lost) == (True, 0), process.notes
    return [call for call in process.calls() if "grid_x" in call.arguments and call.submissions]


def printed_pids(run) -> dict[int, int]:
    ranks = [re.fullmatch(r"digest rank (\d) pid (\d+) weights (.*)", line).groups() for line in run.results]
    assert len({weights for _, _, weights in ranks}) == 1, "the ranks did not train in step"
    return {int(rank): int(pid) for rank, pid, _ in ranks}


def launching_pids(trace) -> list[tuple[int | None, int]]:
    """A data-loader worker launches nothing, so it must not be among these."""
    processes = pushtrace.open(trace).processes
    return sorted((process.rank, process.pid) for process in processes if launch_calls(process))


@pytest.mark.parametrize("run", [usual_run("torchrun")], indirect=True, ids=str)
def test_torchrun_ranks_share_a_folder(run, record_property):
    pids = printed_pids(run)
    record_property("processes", len(pushtrace.open(run.trace).processes))
    assert launching_pids(run.trace) == [(0, pids[0]), (1, pids[1])]


@pytest.mark.parametrize("run", [usual_run("torchrun_by_rank")], indirect=True, ids=str)
def test_torchrun_ranks_fill_in_the_folder_name(run):
    pids = printed_pids(run)
    for rank in (0, 1):
        assert launching_pids(run.trace / f"rank-{rank}") == [(rank, pids[rank])]


@pytest.mark.parametrize(
    "run", [usual_run("mpi", "mpirun"), RunName("mpi", ("mpirun", USUAL_MODE))], indirect=True, ids=str
)
def test_mpirun_works_inside_and_outside(run):
    assert sorted(run.results) == ["digest rank 0", "digest rank 1"]
    grids = Counter(
        (process.rank, call.arguments["grid_x"])
        for process in pushtrace.open(run.trace).processes
        for call in launch_calls(process)
    )
    assert grids == {(0, 1): MPI_LAUNCHES, (1, 2): MPI_LAUNCHES}


@needs_the_gpu
@pytest.mark.parametrize("run", [usual_run("torchrun")], indirect=True, ids=str)
def test_torchrun_with_force_twice_gives_one_run(run, tmp_path):
    """As a Slurm batch script does it, where `record` itself has a rank."""
    run.require_success()
    workload, trace, identities = CATALOG["torchrun"], tmp_path / "trace", set()
    command = [*toolkit.under_pushtrace(USUAL_MODE, trace, "-f"), *Programs(tmp_path).command_of(workload)]
    environment = toolkit.scratch_environment(tmp_path / "scratch") | workload.environment
    for attempt in ("first", "second"):
        (folder := tmp_path / attempt).mkdir()
        status = toolkit.run_limited(command, folder, workload.limit_s, environment | {"SLURM_PROCID": "0"})
        assert status == 0, (folder / "stderr").read_text()
        printed = re.findall(r"digest rank (\d) pid (\d+)", (folder / "stdout").read_text())
        assert launching_pids(trace) == sorted((int(rank), int(pid)) for rank, pid in printed)
        (identity,) = {Origin.read(path).run for path in trace.iterdir()}
        identities.add(identity)
    assert (len(printed), len(identities)) == (2, 2)
