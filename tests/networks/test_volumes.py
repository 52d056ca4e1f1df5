"""A U-Net for volumes, through ONNX and `accelerate`: its results, and that no step merely copies an activation."""

import io
import warnings

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

import clconv  # noqa: E402
from clconv.graph import program  # noqa: E402
from convolutions import error  # noqa: E402
from networks_to_train import assert_same_step  # noqa: E402

SHAPE = 2, 3, 4, 6, 10


class UNet(nn.Module):
    """It has each norm, and each way up."""

    def __init__(self):
        super().__init__()
        self.top = nn.Sequential(
            nn.Conv3d(3, 32, 3, padding=1), nn.InstanceNorm3d(32, affine=True), nn.LeakyReLU()
        )
        self.bottom = nn.Sequential(
            nn.MaxPool3d((1, 2, 2)),
            nn.Conv3d(32, 32, (3, 1, 1), (2, 1, 1), (1, 0, 0)),
            nn.GroupNorm(4, 32),
            nn.ReLU(),
        )
        self.up = nn.Sequential(nn.ConvTranspose3d(32, 32, 2, 2), nn.BatchNorm3d(32), nn.ReLU())
        self.head = nn.Conv3d(128, 4, (1, 3, 3), padding=(0, 1, 1))
        for name, tensor in self.state_dict().items():
            if tensor.ndim == 1:
                tensor.uniform_(0.5 if name.endswith("var") else -1, 1.5)

    def forward(self, x):
        top = self.top(x)
        bottom = self.bottom(top)
        resized = (
            functional.interpolate(bottom, scale_factor=2, mode=mode) for mode in ("nearest", "trilinear")
        )
        return self.head(torch.cat([top, self.up(bottom), *resized], 1))


@pytest.fixture
def module():
    torch.manual_seed(0)
    return UNet()


@pytest.fixture
def planned(monkeypatch):
    """The operator of each step on a volume, in all the programs that the test builds."""
    found, place = [], program.place

    def recording(*arguments):
        placed, outputs = place(*arguments)
        found.extend(node.op.name for node, _ in placed if any(v.ndim >= 5 for v in node.outputs.values()))
        return placed, outputs

    monkeypatch.setattr(program, "place", recording)
    return found


@pytest.mark.parametrize(
    ("kind", "dtype", "bound"),
    [
        pytest.param("cpu", "float32", 2e-5, marks=pytest.mark.thorough),
        pytest.param("gpu", "float16", 4e-3, marks=pytest.mark.slow),
    ],
)
def test_an_exported_unet_matches_pytorch_without_copies(module, planned, each_kind, dtype, bound):
    x, file = torch.randn(SHAPE), io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module.eval(), x, file, input_names=["x"], opset_version=17, dynamo=False)
    feed = {"x": x.contiguous(memory_format=torch.channels_last_3d).numpy()}
    [found] = clconv.onnx.InferenceSession(file.getvalue(), dtype=dtype, device=each_kind).run(None, feed)
    assert error(found, np.asarray(module.double()(x.double()).detach())) < bound
    # The batch norm and the ReLU are part of the transposed convolution.
    assert [name.partition("+")[0] for name in planned[-6:-1]] == [
        "transposedconvolution",
        *["resample"] * 3,
        "convolution",
    ]
    assert "copy" not in planned[:-1]  # the result is in C order


@pytest.mark.slow
def test_a_unet_trains_as_in_pytorch_without_copies(module, planned):
    assert_same_step(module.double(), torch.randn(SHAPE, dtype=torch.float64))
    assert planned.count("weight_gradient") == 4
    assert planned.count("copy") == 2  # the result and the input's gradient are in C order
