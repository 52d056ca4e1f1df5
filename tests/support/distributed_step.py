"""Run by torchrun: takes this process's share of a batch, and saves the gradients in the folder given."""

import sys
from pathlib import Path

import torch
from torch import distributed, nn

import clconv.torch


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1))


def batch():
    return torch.randn(8, 8, 5, 6, generator=torch.Generator().manual_seed(1))


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    # The ranks start with different weights, so the device must see those that rank 0 then broadcasts.
    model = nn.parallel.DistributedDataParallel(clconv.torch.accelerate(network(seed=rank)))
    for _ in range(2):
        model.zero_grad()
        model(batch().chunk(distributed.get_world_size())[rank]).square().mean().backward()
    torch.save([parameter.grad for parameter in model.parameters()], Path(sys.argv[1], f"{rank}.pt"))
    distributed.destroy_process_group()
