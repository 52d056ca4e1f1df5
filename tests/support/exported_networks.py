"""Small networks built as popular ones are, so that PyTorch's exporter writes the same patterns of operators."""

import io
import warnings

import torch
from torch import nn
from torch.nn import functional


def exported(module, feed, opset, **options):
    """The bytes of its ONNX file, from PyTorch's TorchScript exporter."""
    file, examples = io.BytesIO(), tuple(map(torch.tensor, feed.values()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            examples,
            file,
            input_names=list(feed),
            opset_version=opset,
            dynamo=False,
            **options,
        )
    return file.getvalue()


def block(inputs, outputs, size=3, stride=1, activation=nn.SiLU):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


class Detector(nn.Module):
    """As YOLO: split stages, a pooling pyramid, boxes from distributions over a grid, and the best few picked."""

    BINS, CLASSES, KEPT = 4, 3, 5

    def __init__(self):
        super().__init__()
        self.stem, self.inner, self.down = block(12, 16), block(8, 8), block(24, 16, stride=2)
        self.pyramid, self.merge = block(48, 16, 1), block(40, 16, 1)
        self.head = nn.Conv2d(16, 4 * self.BINS + self.CLASSES, 1)

    def forward(self, x):
        x = torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1)
        left, right = self.stem(x).chunk(2, 1)
        fine = torch.cat([left, right, right + self.inner(right)], 1)
        pools = [self.down(fine)]
        for _ in range(2):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.pyramid(torch.cat(pools, 1))
        fine = self.merge(torch.cat([functional.interpolate(coarse, scale_factor=2), fine], 1))

        rows, centres, strides = [], [], []
        for features, stride in ((fine, 2), (coarse, 4)):
            height, width = features.shape[2:]
            ys, xs = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
            centres.append(torch.stack([xs, ys], -1).view(-1, 2))
            strides.append(torch.full((height * width, 1), float(stride)))
            rows.append(self.head(features).flatten(2))
        bins, scores = torch.cat(rows, 2).transpose(1, 2).split([4 * self.BINS, self.CLASSES], 2)
        distances = bins.reshape(x.shape[0], -1, 4, self.BINS).softmax(3) @ torch.arange(self.BINS).float()
        boxes = torch.cat(centres).repeat(1, 2) + distances
        boxes[..., :2] = boxes[..., :2] - 2 * distances[..., :2]
        best, places = scores.sigmoid().flatten(1).topk(self.KEPT)
        chosen = (boxes * torch.cat(strides)).gather(1, (places // self.CLASSES)[..., None].expand(-1, -1, 4))
        return torch.where(best[..., None] > 0.5, chosen, -chosen), best, places % self.CLASSES


class UNet(nn.Module):
    """As U²-Net and style transfer: odd sizes, resizing to another layer's size, and side outputs."""

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(
            nn.ReflectionPad2d(1), nn.Conv2d(3, 8, 3), nn.InstanceNorm2d(8, affine=True), nn.PReLU(8)
        )
        self.second, self.dilated = block(8, 8, activation=nn.ReLU), nn.Conv2d(8, 8, 3, padding=2, dilation=2)
        self.up, self.norm = nn.ConvTranspose2d(8, 8, 2, 2), nn.GroupNorm(2, 8)
        self.last, self.side = nn.Conv2d(16, 4, 3, padding=1), nn.Conv2d(8, 1, 1)

    def forward(self, x):
        fine = self.first(x)
        coarse = self.second(functional.max_pool2d(fine, 2, ceil_mode=True))
        coarse = coarse + self.dilated(coarse) * functional.hardsigmoid(coarse.mean((2, 3), keepdim=True))
        up = functional.interpolate(self.norm(self.up(coarse)), fine.shape[2:], mode="bilinear")
        side = functional.interpolate(self.side(coarse), fine.shape[2:], mode="bicubic", align_corners=True)
        return functional.pixel_shuffle(self.last(torch.cat([up, fine], 1)), 2).sigmoid(), side


class Transformer(nn.Module):
    """As a vision transformer: patches, a class token, masked attention and a normalised embedding."""

    def __init__(self):
        super().__init__()
        self.patches, self.token = nn.Conv2d(3, 16, 4, 4), nn.Parameter(torch.randn(1, 1, 16))
        self.places, self.norm = nn.Embedding(64, 16), nn.LayerNorm(16)
        self.qkv, self.mix = nn.Linear(16, 48), nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))

    def forward(self, x):
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), self.patches(x).flatten(2).transpose(1, 2)], 1)
        batch, length, _ = x.shape
        x = x + self.places(torch.arange(length))
        heads = self.qkv(self.norm(x)).reshape(batch, length, 3, 2, 8).permute(2, 0, 3, 1, 4).unbind(0)
        seen = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.mix(seen.transpose(1, 2).flatten(2))
        return functional.normalize(x[:, -1]), x.log_softmax(2), x.argmax(1)


#: Each with the shapes of its inputs. It is exported at the first.
NETWORKS = {
    "detector": (Detector, [(1, 3, 32, 32), (2, 3, 24, 40)]),
    "unet": (UNet, [(1, 3, 20, 20), (2, 3, 17, 23)]),
    "transformer": (Transformer, [(1, 3, 16, 16), (2, 3, 12, 24)]),
}
