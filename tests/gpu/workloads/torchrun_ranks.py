"""One rank of a torchrun job on a single GPU: rank 0 forks its data-loader worker, and rank 1 spawns it."""

import os
import signal

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, TensorDataset

WIDTH = 32
LIFE_S = 90


def main() -> None:
    signal.alarm(LIFE_S)  # torchrun moves its ranks out of the process group that a time limit ends
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = distributed.FileStore(f"{os.environ['TMPDIR']}/gloo-store", world_size)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=world_size)

    torch.manual_seed(0)
    # The GPU is in use before any worker starts, so that a fork inherits live channels.
    model = nn.Linear(WIDTH, WIDTH).to("cuda")
    samples = TensorDataset(*torch.randn(world_size, 2, 32, WIDTH)[rank])
    start_method = ("fork", "spawn")[rank % 2]
    loader = DataLoader(samples, 8, num_workers=1, multiprocessing_context=start_method, pin_memory=True)
    for inputs, targets in loader:
        model.zero_grad()
        nn.functional.mse_loss(model(inputs.to("cuda", non_blocking=True)), targets.to("cuda")).backward()
        for parameter in model.parameters():
            distributed.all_reduce(parameter.grad)
            parameter.data -= 0.1 * parameter.grad

    # One write, so that the ranks' lines cannot mingle.
    os.write(1, f"digest rank {rank} pid {os.getpid()} weights {model.weight.sum().item()!r}\n".encode())
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
