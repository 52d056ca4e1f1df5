"""ResNet as a plain PyTorch module, with the parameter names of torchvision's and timm's checkpoints."""

import torch
from torch import nn


def convolution(inputs, outputs, size, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class Block(nn.Module):
    """Convolutions of the given sizes around a shortcut. The first 3×3 takes the stride."""

    def __init__(self, inputs, width, outputs, sizes, stride):
        super().__init__()
        channels = [inputs, *[width] * (len(sizes) - 1), outputs]
        self.names = [(f"conv{place}", f"bn{place}") for place in range(1, len(sizes) + 1)]
        for index, (conv, norm) in enumerate(self.names):
            step = stride if index == sizes.index(3) else 1
            self.add_module(conv, convolution(channels[index], channels[index + 1], sizes[index], step))
            self.add_module(norm, nn.BatchNorm2d(channels[index + 1]))
        self.downsample = nn.Identity()
        if stride > 1 or inputs != outputs:
            self.downsample = nn.Sequential(convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))

    def forward(self, x):
        y = x
        for index, (conv, norm) in enumerate(self.names):
            y = getattr(self, norm)(getattr(self, conv)(y.relu_() if index else y))
        y += self.downsample(x)
        return y.relu_()


class ResNet(nn.Module):
    def __init__(self, counts, sizes, classes=1000):
        super().__init__()
        self.conv1, self.bn1 = convolution(3, 64, 7, 2), nn.BatchNorm2d(64)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        inputs, expansion = 64, 4 if sizes[-1] == 1 else 1
        for stage, count in enumerate(counts):
            width, blocks = 64 << stage, []
            for index in range(count):
                blocks.append(Block(inputs, width, width * expansion, sizes, 2 if stage and not index else 1))
                inputs = width * expansion
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(inputs, classes)

    def forward(self, x):
        x = self.maxpool(self.bn1(self.conv1(x)).relu_())
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(torch.flatten(self.avgpool(x), 1))
