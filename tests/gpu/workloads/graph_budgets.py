"""A PyTorch project's tests, for `pytest --pushtrace`. Those named `broken` must fail their budgets."""

import pytest
import torch

LAYERS = 10
KERNELS = 2 * LAYERS
# Before a replay, some releases of PyTorch launch two kernels that seed the random generator.
GRAPH_BUDGET = pytest.mark.gpu_budget(entries=3, bytes=4096)


class Model:
    def __init__(self) -> None:
        self.values = torch.linspace(0, 1, 1024, device="cuda")
        self.eager()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self.eager()
        # Only the first of these is recorded, so the kernels are counted across a gap.
        for _ in range(3):
            self.replay()
            self.eager()

    def eager(self) -> None:
        for _ in range(LAYERS):
            self.values.sin_().cos_()

    def replay(self) -> None:
        self._graph.replay()


@pytest.fixture(scope="session")
def warm_model() -> Model:
    return Model()


@pytest.fixture
def model(warm_model: Model):
    warm_model.eager()
    torch.cuda.synchronize()
    yield warm_model
    assert warm_model.values.isfinite().all().item()


# Twice over, so that each of two workers has its share.
@pytest.mark.parametrize("turn", [0, 1])
class TestBudgets:
    @GRAPH_BUDGET
    def test_graph(self, model, turn):
        model.replay()

    @GRAPH_BUDGET
    def test_broken_graph(self, model, turn):
        model.eager()

    @pytest.mark.gpu_budget(kernels=KERNELS - 1)
    def test_broken_by_kernels(self, model, turn):
        model.replay()

    def test_block(self, model, gpu_budget, record_property, turn):
        with gpu_budget() as used:
            model.replay()
        record_property("calls", repr(used.calls))
        record_property("kernels", repr(used.kernel_counts))
        assert [row["entries"] for row in used.calls if row["api"].startswith("cuGraphLaunch")] == [1]
        assert list(used.kernel_counts.values())[:2] == [LAYERS, LAYERS]

    def test_burst(self, model, gpu_budget, turn):
        """Nothing waits for the GPU, or for the relay."""
        with gpu_budget() as used:
            for _ in range(100):
                model.eager()
        assert used.kernels == 100 * KERNELS <= used.entries
