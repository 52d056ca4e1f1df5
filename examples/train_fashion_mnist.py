"""Trains a small network on Fashion-MNIST, on any OpenCL device. Two lines differ from plain PyTorch.

    python examples/train_fashion_mnist.py [--data FOLDER]

The data is Zalando Research's (MIT licence): four *-ubyte.gz files, from Debian's dataset-fashion-mnist package or
from https://github.com/zalandoresearch/fashion-mnist. It writes a plot of the loss, and a checkpoint for
`network().load_state_dict(torch.load(...))`. It needs the `torch` and `examples` extras.
"""

import argparse
import gzip
import sys
import zlib
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

try:
    import torch
    from matplotlib.figure import Figure
    from torch import nn
except ModuleNotFoundError as missing:
    sys.exit(f"train_fashion_mnist: {missing}: run pip install '.[torch,examples]' in clconv's folder")

import clconv.torch

BATCH = 128
MEAN, DEVIATION = 0.286, 0.353


def network() -> nn.Module:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        return [
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ]

    head = nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Dropout(0.25), nn.Linear(128, 10)
    return nn.Sequential(*stage(1, 32), *stage(32, 64), *head)


def read_idx(path: Path) -> torch.Tensor:
    """An array of bytes in the IDX format, gzipped or not."""
    path = path if path.exists() else path.with_suffix(".gz")
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(data, ">u4", data[3], 4)
        return torch.tensor(np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape))
    except (OSError, EOFError, IndexError, ValueError, zlib.error) as error:
        sys.exit(f"cannot read {path} ({error}); --data names the folder of Fashion-MNIST's four files")


def read_set(folder: Path, name: str) -> torch.utils.data.TensorDataset:
    images, labels = (read_idx(folder / f"{name}-{part}-ubyte") for part in ("images-idx3", "labels-idx1"))
    return torch.utils.data.TensorDataset((images[:, None] / 255 - MEAN) / DEVIATION, labels.long())


def accuracy(model: nn.Module, examples: torch.utils.data.TensorDataset) -> float:
    model.eval()
    images, labels = examples.tensors
    with torch.no_grad():
        guesses = torch.cat([model(batch).argmax(1) for batch in images.split(500)])
    return (guesses == labels).float().mean().item()


def plot(losses: list[float], path: Path) -> None:
    figure, window = Figure(figsize=(7, 4), layout="constrained"), min(50, len(losses))
    axes = figure.subplots()
    axes.plot(losses, linewidth=0.5, alpha=0.4, label="each step")
    means = np.convolve(losses, np.full(window, 1 / window), "valid")
    axes.plot(np.arange(len(means)) + window // 2, means, label=f"mean of {window}")
    axes.set(xlabel="step", ylabel="training loss", yscale="log", title="Fashion-MNIST")
    axes.legend()
    figure.savefig(path)


def train(options: argparse.Namespace) -> None:
    training, test = read_set(options.data, "train"), read_set(options.data, "t10k")
    options.output.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    model = clconv.torch.accelerate(network(), device=options.device, dtype=options.dtype, resident=True)

    batches = torch.utils.data.DataLoader(training, BATCH, shuffle=True)
    optimiser = clconv.torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=options.epochs * len(batches))
    scaler, losses = torch.amp.GradScaler("cpu", 1024, enabled=options.dtype == "float16"), []
    for epoch in range(1, options.epochs + 1):
        model.train()
        for images, labels in track(batches, f"Epoch {epoch}", console=Console(stderr=True), transient=True):
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            schedule.step()
            losses.append(loss.item())
        print(
            f"epoch {epoch}: loss {np.mean(losses[-len(batches) :]):.3f}, test accuracy {accuracy(model, test):.1%}"
        )

    checkpoint, picture = options.output / "fashion_mnist.pt", options.output / "fashion_mnist_loss.png"
    torch.save(model.state_dict(), checkpoint)
    plot(losses, picture)
    plain = network()
    plain.load_state_dict(torch.load(checkpoint))
    print(f"wrote {picture} and {checkpoint}, with which plain PyTorch scores {accuracy(plain, test):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument(
        "--output", type=Path, default=Path(), help="the folder for the plot and the checkpoint"
    )
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--device", help="as for clconv.device")
    parser.add_argument("--dtype", choices=["float32", "float16"], default="float32")
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    try:
        train(options)
    except (clconv.Error, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
