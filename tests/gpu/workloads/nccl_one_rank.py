"""Collectives in an NCCL group of one rank."""

import hashlib
import os

import torch
from torch import distributed

SIZE = 4096


def main() -> None:
    os.environ.update(NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_RAS_ENABLE="0")
    device = torch.device("cuda", 0)
    torch.cuda.set_device(device)
    distributed.init_process_group(
        "nccl", store=distributed.HashStore(), rank=0, world_size=1, device_id=device
    )

    values = torch.arange(SIZE, dtype=torch.float32, device=device)
    gathered, exchanged = torch.empty(2, SIZE, device=device)
    for _ in range(3):
        distributed.all_reduce(values)
        # With one rank a sum is at most a copy. Scaling first, and sending to oneself, take NCCL's kernels.
        distributed.all_reduce(values, op=distributed._make_nccl_premul_sum(0.5))
        distributed.all_gather_into_tensor(gathered, values)
        distributed.all_to_all_single(exchanged, gathered)
        distributed.broadcast(exchanged, src=0)
        values += exchanged + 1
    print("digest nccl", hashlib.sha256(repr(values.tolist()).encode()).hexdigest())
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
