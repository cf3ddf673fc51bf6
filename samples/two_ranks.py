"""Press F5. Each rank gets a session, and only the one that makes the NaN stops."""

import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def train(rank, meeting_place):
    dist.init_process_group("gloo", init_method=meeting_place, rank=rank, world_size=2)
    model = DistributedDataParallel(torch.nn.Linear(8, 4, bias=False))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    torch.manual_seed(rank)
    pairs = torch.randn(10, 2, 16, 8)
    if rank == 1:
        pairs[6, 1, 3] = pairs[6, 0, 3]  # One pair in this shard is the same example twice.

    for left, right in pairs:
        gap = model(left - right)
        distance = torch.sqrt((gap * gap).sum(1))
        optimizer.zero_grad()
        distance.mean().backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (Path(folder, "store").as_uri(),), nprocs=2)
