"""A Triton kernel, on PyTorch's memory."""

import torch
import triton
import triton.language as tl

from pushtrace.corpus.workloads.script import run_named
from pushtrace.corpus.workloads.with_pytorch import twice

ROWS, COLUMNS = 128, 512


@triton.jit  # type: ignore[untyped-decorator]
def normalize_rows(source, destination, columns: tl.constexpr):  # type: ignore[no-untyped-def]
    offsets = tl.program_id(0) * columns + tl.arange(0, columns)
    row = tl.load(source + offsets)
    tl.store(destination + offsets, row / tl.sqrt(tl.sum(row * row, axis=0)))


def normalize() -> dict[str, str]:
    rows = torch.randn(ROWS, COLUMNS)
    source, destination = rows.cuda(), torch.empty(ROWS, COLUMNS, device="cuda")

    def launch() -> torch.Tensor:
        normalize_rows[(ROWS,)](source, destination, columns=COLUMNS)
        return destination

    twice("launch", launch, rows / rows.norm(dim=1, keepdim=True))
    return {"PyTorch": str(torch.__version__), "Triton": triton.__version__}


if __name__ == "__main__":
    torch.manual_seed(0)
    run_named({"normalize": normalize})
