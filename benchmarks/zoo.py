"""Ordinary networks with seeded weights, as torchvision, timm and transformers define them, and two U-Nets."""

import io
import warnings

import torch
from torch import nn

_VIDEO = "r3d_18", "r2plus1d_18", "mc3_18", "s3d"


class _Level(nn.Module):
    """A level of a U-Net, with all those below it."""

    def __init__(self, rank, inputs, width, below):
        super().__init__()
        self.down = _two_layers(rank, inputs, width)
        self.inner = None
        if below:
            pool, up = (getattr(nn, f"{name}{rank}d") for name in ("MaxPool", "ConvTranspose"))
            self.inner = nn.Sequential(
                pool(2), _Level(rank, width, 2 * width, below - 1), up(2 * width, width, 2, 2)
            )
            self.out = _two_layers(rank, 2 * width, width)

    def forward(self, x):
        x = self.down(x)
        return x if self.inner is None else self.out(torch.cat([x, self.inner(x)], 1))


def _two_layers(rank, inputs, width):
    conv, norm = getattr(nn, f"Conv{rank}d"), nn.BatchNorm2d if rank == 2 else nn.InstanceNorm3d
    layers = [
        (conv(channels, width, 3, padding=1), norm(width), nn.LeakyReLU()) for channels in (inputs, width)
    ]
    return nn.Sequential(*layers[0], *layers[1])


def _unet(rank):
    return nn.Sequential(_Level(rank, 1, 32, below=3), getattr(nn, f"Conv{rank}d")(32, 3, 1))


class _OneOutput(nn.Module):
    def __init__(self, module, key):
        super().__init__()
        self.module, self.key = module, key

    def forward(self, x):
        return self.module(x)[self.key]


def network(name):
    """The module, and the shape of its input on a GPU. Other names are torchvision's, or timm's after "timm/"."""
    torch.manual_seed(0)
    if name in ("unet2d", "unet3d"):
        return (_unet(2), (4, 1, 512, 512)) if name == "unet2d" else (_unet(3), (1, 1, 96, 96, 96))
    if name == "whisper_encoder":
        from transformers import WhisperConfig
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        return _OneOutput(WhisperEncoder(WhisperConfig()), 0), (4, 80, 3000)  # the default is Whisper-tiny
    if name == "vit" or name.startswith("timm/"):
        import timm

        full_name = "vit_base_patch16_224" if name == "vit" else name.removeprefix("timm/")
        return timm.create_model(full_name), (32, 3, 224, 224)

    from torchvision.models import get_model

    if name.startswith(("deeplabv3", "fcn", "lraspp")):
        return _OneOutput(get_model(name, weights_backbone=None), "out"), (2, 3, 520, 520)
    return get_model(name), (8, 3, 16, 112, 112) if name in _VIDEO else (64, 3, 224, 224)


@torch.no_grad()
def calibrate(module, x):
    """Sets the batch norms' statistics from `x`, so that values neither vanish nor grow, and leaves training mode.

    Each takes away a quarter of its input's mean, and scales all channels alike. With the true statistics, a seeded
    network magnifies rounding errors at every layer, until no result in float16 can be checked.
    """

    def measure(norm, inputs):
        channels = inputs[0].transpose(0, 1).flatten(1)
        norm.running_mean.copy_(channels.mean(1) / 4)
        norm.running_var.fill_((channels - norm.running_mean[:, None]).square().mean())

    norms = [layer for layer in module.modules() if getattr(layer, "running_mean", None) is not None]
    hooks = [norm.register_forward_pre_hook(measure) for norm in norms]
    module.eval()(x)
    for hook in hooks:
        hook.remove()
    return module


def exported(module, x):
    """The bytes of an ONNX file, whose input is called "x"."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(module, (x,), file, input_names=["x"], opset_version=20, dynamo=False)
    return file.getvalue()
