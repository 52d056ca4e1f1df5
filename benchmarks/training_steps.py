"""Training steps of whole ResNets, for `training.py`. Each gives pairs of seconds, clconv's first, and a profile."""

import copy
import statistics
from functools import partial

import torch
from torch.nn.functional import cross_entropy

import clconv.torch
import peers
from clconv.torch import function
from clconv.torch.transfers import send
from timing import cuda_graph_seconds, device_seconds, wall_seconds
from torch_resnet import ResNet

_LOSS_SCALE = 1024.0


class Trainer:
    """A model with its batch, which waits in host memory, and SGD with momentum."""

    def __init__(self, model, images, labels, *, place="cpu", autocast=False, scaled=False):
        self.model, self.images, self.labels, self.place = model, images, labels.to(place), place
        self.optimiser = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)
        self.scaler = torch.amp.GradScaler(place, _LOSS_SCALE, enabled=scaled)
        self.autocast = partial(torch.autocast, place, torch.float16, autocast, cache_enabled=False)

    def loss(self, images):
        with self.autocast():
            return cross_entropy(self.model(images), self.labels)

    def gradients(self):
        """The loss and then all the gradients, as one vector."""
        loss = self.loss(self.images.to(self.place))
        found = torch.autograd.grad(loss * _LOSS_SCALE, list(self.model.parameters()))
        return loss.item(), torch.cat(
            [gradient.reshape(-1).cpu() for gradient in found]
        ).double() / _LOSS_SCALE

    def step(self):
        self.optimiser.zero_grad()
        loss = self.loss(self.images.to(self.place, non_blocking=True))
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return loss.item()


def resident_passes(model, images):
    """Each of the two programs with its inputs, all on the device, as a step runs them between its transfers."""
    partition, tensors = model._prepare((images,), {})
    inputs = function.forward_inputs(partition, tensors)
    kept = function.kept_for_backward(partition, inputs, partition.forward.run(inputs))
    backward = partition.backward(tuple(partition.captured.tangents)).program
    (layout,) = backward.inputs[len(kept) :]
    tangents = send([torch.randn(layout.shape)], [layout], backward.device)
    return (partition.forward, inputs), (backward, kept + tangents)


def _setting(counts, sizes, batch):
    torch.manual_seed(0)
    module = ResNet(counts, sizes)
    # As in the usual recipes, blocks start near the identity. Else rounding alone changes the gradients wholly.
    for name, parameter in module.named_parameters():
        if name.startswith("layer") and name.endswith(f"bn{len(sizes)}.weight"):
            parameter.data.fill_(0.1)
    return module, torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))


def _check(ours, peer, exact):
    """A ReLU that rounding flips changes gradients by far more than the rounding, so the peer sets the bound."""
    loss, gradients = exact
    errors = [
        (abs(found[0] / loss - 1), float((found[1] - gradients).norm() / gradients.norm()))
        for found in (ours.gradients(), peer.gradients())
    ]
    print()
    for who, (of_loss, of_gradients) in zip(("clconv", "PyTorch"), errors, strict=True):
        print(f"{who}'s error: {of_loss:.1e} in the loss, {of_gradients:.1e} in the gradients")
    if not (errors[0][0] <= 2e-3 and errors[0][1] <= 3 * errors[1][1] + 5e-3):
        raise SystemExit("clconv's training step is wrong")


def _in_turns(rounds, ours, *theirs):
    times = [(ours(), min(timer() for timer in theirs)) for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def _profile(runs):
    return [layer for program, inputs in runs for layer in program.profile(inputs)]


def on_cpu(device, rounds, wants_profile):
    """Eager PyTorch gets the faster of its two memory formats."""
    peers.keep_freed_memory()
    module, images, labels = _setting((2, 2, 2, 2), (3, 3), 16)
    ours = Trainer(clconv.torch.accelerate(copy.deepcopy(module), device=device), images, labels)
    eager = [
        Trainer(copy.deepcopy(module).to(memory_format=order), images.contiguous(memory_format=order), labels)
        for order in (torch.contiguous_format, torch.channels_last)
    ]
    _check(ours, eager[0], Trainer(module.double(), images.double(), labels).gradients())
    timers = [partial(wall_seconds, trainer.step, batches=2) for trainer in (ours, *eager)]
    figures = {"ResNet-18, a step at batch 16": _in_turns(rounds, *timers)}
    return figures, _profile(resident_passes(ours.model, images)) if wants_profile else []


def on_gpu(device, rounds, wants_profile):
    """PyTorch runs channels-last under autocast. Its device time is that of its kernels, replayed without gaps."""
    module, images, labels = _setting((3, 4, 6, 3), (1, 3, 1), 64)
    model = clconv.torch.accelerate(copy.deepcopy(module), device=device, dtype="float16")
    ours = Trainer(model, images, labels, scaled=True)
    module, pinned = (
        module.cuda().to(memory_format=torch.channels_last),
        images.contiguous(memory_format=torch.channels_last).pin_memory(),
    )
    eager = Trainer(module, pinned, labels, place="cuda", autocast=True, scaled=True)
    torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = False
    exact = Trainer(module, pinned, labels, place="cuda").gradients()
    torch.backends.cudnn.benchmark = True
    _check(ours, eager, exact)

    runs, resident = resident_passes(model, images), pinned.cuda()
    tangent = torch.randn(len(images), 1000, dtype=torch.float16, device="cuda")

    def their_passes():
        with eager.autocast():
            logits = module(resident)
        torch.autograd.grad(logits, list(module.parameters()), tangent)

    def our_passes():
        for _ in range(4):  # so that the wait for the first launch counts for little
            for program, inputs in runs:
                program.run(inputs)

    figures = {
        "ResNet-50 at batch 64, device time of both passes": _in_turns(
            rounds,
            lambda: device_seconds(device, our_passes, batches=3) / 4,
            partial(cuda_graph_seconds, their_passes, calls=2, batches=3),
        ),
        "The whole step": _in_turns(
            rounds, *(partial(wall_seconds, trainer.step) for trainer in (ours, eager))
        ),
    }
    return figures, _profile(runs) if wants_profile else []
