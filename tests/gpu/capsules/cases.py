"""What `test_replay.py` freezes. No name is a part of another, so `-k NAME` selects one case."""

from dataclasses import dataclass, field
from pathlib import Path

from tests.gpu.capsules.build import HERE, LIBRARY, UNCHANGED

EXAMPLE = HERE.parents[2] / "examples/moe"


@dataclass(frozen=True)
class Case:
    """`command` runs under freeze, and `replayer` is a Python script that then uses the capsule.

    Both run in the case's folder. In them, {python} is a Python that has `modules`, and {built} is the
    folder of the compiled programs.
    """

    name: str
    command: tuple[str | Path, ...]
    replayer: tuple[str | Path, ...] = (HERE / "replay_trials.py", "capsule", ".")
    options: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def is_compiled(self) -> bool:
        return any("{built}" in str(word) for word in self.command)


def _pytorch(name: str, *modules: str, **environment: str) -> Case:
    command = ("{python}", HERE / "pytorch_steps.py", name, ".")
    return Case(name, command, modules=("torch", *modules), environment=environment)


def _cuda(name: str, cold_run_of: str | None = None) -> Case:
    arguments = (cold_run_of, ".", "cold") if cold_run_of else (name, ".")
    return Case(name, ("{python}", HERE / "cuda_steps.py", f"{{built}}/{LIBRARY}", *arguments))


def _unchanged(name: str, step: str, *options: str) -> Case:
    return Case(name, (f"{{built}}/{UNCHANGED}", step), replayer=(), options=(*options, "--skip", "1"))


# The slowest come first, since they start in this order.
FRAMEWORKS = [
    _pytorch("torch_compile", "triton", TORCHINDUCTOR_COMPILE_THREADS="1"),
    _pytorch("transformer", "transformers"),
    _pytorch("resnet50", "torchvision"),
    _pytorch("training"),
    Case("triton", ("{python}", HERE / "triton_step.py", "."), modules=("torch", "triton")),
    Case(
        "jax",
        ("{python}", HERE / "jax_step.py", "."),
        modules=("jax",),
        environment={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    ),
    _pytorch("expandable_segments", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True"),
    _pytorch("strided_tensors"),
]
CUDA_STEPS = [
    _cuda("three_launches"),
    _cuda("clusters"),
    _cuda("cooperative"),
    _cuda("tensor_maps"),
    _cuda("dependents_in_stream"),
    _cuda("dependents_in_graph"),
    _cuda("several_streams"),
    _cuda("branching_graph"),
    _cuda("device_copies"),
    _cuda("pageable_uploads"),
    _cuda("pinned_uploads"),
    _cuda("constant_downloads"),
    _cuda("fills"),
    _cuda("module_variables"),
    _cuda("large_kernel"),
    _cuda("large_arguments"),
    _cuda("shared_memory"),
    _cuda("local_memory"),
    _cuda("malloc_and_free"),
    _cuda("memory_pool"),
    _cuda("device_printf"),
    _cuda("passing_assert"),
    _cuda("first_small_load", cold_run_of="three_launches"),
    _cuda("first_large_load", cold_run_of="large_kernel"),
    _cuda("first_graph_launch", cold_run_of="branching_graph"),
    _cuda("growing_stack", cold_run_of="local_memory"),
]
MIXTURE_OF_EXPERTS = Case(
    "moe",
    ("{python}", EXAMPLE / "moe.py", "expected.npz"),
    replayer=(EXAMPLE / "generate.py", "capsule", "expected.npz"),
    modules=("torch", "transformers"),
)
READBACK = _cuda("changed_readback")
COMMAND_LINE = Case("command_line", _cuda("three_launches").command, replayer=())
RANGE = _unchanged("nvtx_range", "launches", "--range", "step")
SINGLE_KERNELS = [
    _unchanged("plain_kernel", "launches", "--kernel", "chosen_kernel"),
    _unchanged("graph_node", "graph", "--kernel", "chosen_kernel"),
]
REFUSALS = [_unchanged(name, name, "--range", "step") for name in ("host_function", "cpu_write")]
