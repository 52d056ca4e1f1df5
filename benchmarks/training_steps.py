"""Checks and times whole training steps, beside PyTorch: the batch's transfer, both passes, the loss and AdamW.

    python benchmarks/training_steps.py
    python benchmarks/training_steps.py --only resnet50 --dtype float16 --eager-only --profile

A GPU runs in mixed precision, and a CPU in float32. It needs torchvision and timm.
Ratios are PyTorch's time over clconv's.
"""

import argparse
import copy
import json
import os
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import torch
from torch import nn

import clconv.torch
import peers
import zoo
from clconv.graph import Program
from processes import measured_rows
from timing import geometric_mean, wall_seconds

_IMAGES = 3, 224, 224
#: The shape of each network's batch. Any other name of `zoo.py` gets that of the first.
BATCHES = {
    "gpu": {
        "resnet50": (64, *_IMAGES), "mobilenet_v3_large": (64, *_IMAGES), "convnext_tiny": (64, *_IMAGES),
        "unet3d": (2, 1, 96, 96, 96), "timm/vit_small_patch16_224": (64, *_IMAGES),
    },
    "cpu": {"resnet18": (16, *_IMAGES), "mobilenet_v3_large": (16, *_IMAGES), "unet3d": (1, 1, 64, 64, 64)},
}  # fmt: skip
_LOSS_SCALE = 1024.0


class Trainer:
    """A model with its optimiser and its batch, which waits in host memory."""

    def __init__(self, model, optimiser, batch, *, place="cpu", autocast=None, is_scaled=False):
        self.model, self.batch, self.place = model, batch, place
        self.optimiser = optimiser(model.parameters(), 1e-4)
        self.scaler = torch.amp.GradScaler(place, _LOSS_SCALE, enabled=is_scaled)
        self.autocast = partial(torch.autocast, place, autocast, enabled=autocast is not None)

    def loss(self):
        x, labels = (tensor.to(self.place, non_blocking=True) for tensor in self.batch)
        with self.autocast():
            return nn.functional.cross_entropy(self.model(x), labels)

    def gradients(self):
        """The loss and then all the gradients, as one vector."""
        loss = self.loss()
        found = torch.autograd.grad(loss * _LOSS_SCALE, list(self.model.parameters()))
        return loss.item(), torch.cat(
            [gradient.cpu().reshape(-1) for gradient in found]
        ).double() / _LOSS_SCALE

    def step(self):
        self.optimiser.zero_grad()
        self.scaler.scale(self.loss()).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()


def _setting(name, kind):
    """The module and a batch. As in the usual recipes, a ResNet's blocks start near the identity.

    Otherwise rounding alone changes its gradients wholly, and nothing could be checked.
    """
    module, shape = zoo.network(name)[0], BATCHES[kind].get(name, next(iter(BATCHES[kind].values())))
    for block in module.modules() if name.startswith("resnet") else ():
        if hasattr(block, "downsample"):
            nn.init.constant_(getattr(block, "bn3", block.bn2).weight, 0.1)
    labels = (
        torch.randint(3, (shape[0], *shape[2:]))
        if name.startswith("unet")
        else torch.randint(1000, shape[:1])
    )
    return module, (torch.randn(shape), labels)


def _without_dropout(module):
    """A copy for the check, since the two sides draw different masks."""
    module = copy.deepcopy(module)
    for layer in module.modules():
        if type(layer).__name__ in ("Dropout", "StochasticDepth"):
            layer.p = 0.0
    return module


def _checked_errors(ours, peer, exact):
    """A ReLU that rounding flips changes gradients by far more than the rounding, so the peer sets the bound."""
    loss, gradients = exact.gradients()
    errors = [
        (abs(found[0] / loss - 1), float((found[1] - gradients).norm() / gradients.norm()))
        for found in (ours.gradients(), peer.gradients())
    ]
    if not (errors[0][0] <= 5e-3 and errors[0][1] <= min(2 * errors[1][1] + 5e-3, 0.7)):
        raise ArithmeticError(
            f"the errors of the loss and the gradients are {errors[0]}, and PyTorch's {errors[1]}"
        )
    return {"error": errors[0][1], "peer_error": errors[1][1]}


def _peer(module, batch, order, place="cpu", dtype=None):
    x, labels = batch
    module = copy.deepcopy(module).to(place, memory_format=order)
    batch = [x.contiguous(memory_format=order), labels]
    return Trainer(
        module, partial(torch.optim.AdamW, fused=True), [t.pin_memory() if place == "cuda" else t for t in batch],
        place=place, autocast=dtype, is_scaled=dtype == torch.float16,
    )  # fmt: skip


def prepared(name, device, options, autotuning):
    """Builds and checks all sides, and returns the function that times them. PyTorch gets its faster memory format."""
    is_gpu = device.kind == "gpu"
    module, batch = _setting(name, device.kind)
    place, dtype = ("cuda", getattr(torch, options.dtype)) if is_gpu else ("cpu", None)
    orders = torch.contiguous_format, torch.channels_last_3d if batch[0].ndim == 5 else torch.channels_last

    def accelerated(module):
        by_option, by_autocast = (None, dtype) if options.autocast else (dtype, None)
        model = clconv.torch.accelerate(copy.deepcopy(module), device=device, dtype=by_option, resident=True)
        return Trainer(
            model, clconv.torch.optim.AdamW, batch, autocast=by_autocast, is_scaled=dtype == torch.float16
        )

    ours, start = accelerated(module), time.perf_counter()
    ours.loss().backward()
    row = {"input": batch[0].shape, "load": time.perf_counter() - start}
    plain = _without_dropout(module)
    torch.backends.cudnn.allow_tf32 = False
    if is_gpu:
        exact = _peer(plain, batch, orders[0], place)
    else:
        peers.keep_freed_memory()
        exact = _peer(copy.deepcopy(plain).double(), (batch[0].double(), batch[1]), orders[0])
    checked = ours if repr(plain) == repr(module) else accelerated(plain)
    row |= _checked_errors(checked, _peer(plain, batch, orders[1], place, dtype), exact)

    torch.backends.cudnn.benchmark = True
    sides = {"seconds": [ours], "eager": [_peer(module, batch, order, place, dtype) for order in orders]}
    with autotuning:
        for trainer in sides["eager"]:
            trainer.step()
    for _ in range(5 if is_gpu else 1):  # each staging buffer is made on its first use
        ours.step()
    if not options.eager_only:
        sides["compiled"] = [compiled := _peer(module, batch, orders[1], place, dtype)]
        compiled.model = torch.compile(compiled.model)
        compiled.step()

    def seconds_of(trainer):
        if not is_gpu:  # single steps, since a CPU's speed drifts
            time.sleep(0.1)
            start = time.perf_counter()
            trainer.step()
            device.synchronize()
            return time.perf_counter() - start
        finish = device.synchronize if trainer is ours else torch.cuda.synchronize
        return wall_seconds(trainer.step, finish, batch_seconds=0.15, batches=1)

    def measure():
        trainers = [trainer for side in sides.values() for trainer in side]
        rounds = [{trainer: seconds_of(trainer) for trainer in trainers} for _ in range(options.rounds)]
        for side, own in sides.items():
            row[side] = min(statistics.median(times[trainer] for times in rounds) for trainer in own)
        return row | ({"layers": _profile(ours)} if options.profile else {})

    return measure


def _profile(trainer):
    """The time of each of the steps of all the programs that a training step runs."""
    layers, run_into = [], Program.run_into

    def profiled(program, inputs, outputs):
        layers.extend(layer._asdict() for layer in program.profile(inputs))
        run_into(program, inputs, outputs)

    Program.run_into = profiled
    try:
        trainer.step()
    finally:
        Program.run_into = run_into
    return layers


def line_of(row):
    if "failure" in row:
        return f"{row['network']} failed:\n{row['failure']}"
    others = (
        f"{side} {row[side] * 1e3:7.1f} ms {row[side] / row['seconds']:5.2f}×  "
        for side in ("eager", "compiled")
        if side in row
    )
    return (
        f"{row['network']:27}{'×'.join(map(str, row['input'])):15}{row['seconds'] * 1e3:7.1f} ms  {''.join(others)}"
        f"gradients' error {row['error']:.1e}, PyTorch's {row['peer_error']:.1e}  first step {row['load']:.0f} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", help="gpu, cpu, an index, or part of a name")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="any classifier or U-Net of zoo.py")
    parser.add_argument("--dtype", choices=["bfloat16", "float16"], default="bfloat16", help="on a GPU")
    parser.add_argument(
        "--autocast", action="store_true", help="run clconv under autocast, and not with dtype="
    )
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    parser.add_argument("--rounds", type=int, default=5, help="how often each side is timed")
    parser.add_argument("--profile", action="store_true", help="add the time of each layer to the JSON")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    device, rows = clconv.device(options.device), []
    print(f"{device.name}, {device.driver}, against torch {torch.__version__}")
    names = options.only or list(BATCHES[device.kind])
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(max(os.cpu_count() // len(names), 1)))
    for row in measured_rows(prepared, names, device, options):
        print(line_of(row), flush=True)
        rows.append(row)
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))
    if failed := [row["network"] for row in rows if "failure" in row]:
        sys.exit(f"no mean, since these failed: {', '.join(failed)}")
    for side in (side for side in ("eager", "compiled") if side in rows[0]):
        print(
            f"against {side}: geometric mean {geometric_mean(row[side] / row['seconds'] for row in rows):.2f}×"
        )


if __name__ == "__main__":
    main()
