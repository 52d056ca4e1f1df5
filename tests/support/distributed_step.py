"""Run by torchrun: trains on this process's share of a batch, and saves the outcome in the folder given."""

import sys
from pathlib import Path

import torch
from torch import distributed, nn

import clconv.torch


def network(seed):
    """Its batch norm is frozen, since each process would otherwise take its own statistics."""
    torch.manual_seed(seed)
    module = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(8).eval())
    module[2].running_mean.normal_()
    return module


def batch():
    return torch.randn(8, 8, 5, 6, generator=torch.Generator().manual_seed(1))


def train(model, x):
    """The parameters and their gradients after three steps."""
    optimiser = clconv.torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for _ in range(3):
        optimiser.zero_grad()
        model(x).square().mean().backward()
        optimiser.step()
    return [(parameter.detach(), parameter.grad) for parameter in model.parameters()]


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    rank, outcomes = distributed.get_rank(), []
    for resident, as_views in (False, False), (True, False), (True, True):
        # The ranks start with different weights, so the device must see those that rank 0 then broadcasts.
        model = clconv.torch.accelerate(network(seed=rank), resident=resident)
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=as_views)
        outcomes.append(train(model, batch().chunk(distributed.get_world_size())[rank]))
    torch.save(outcomes, Path(sys.argv[1], f"{rank}.pt"))
    distributed.destroy_process_group()
