"""A trained module leaves through PyTorch's exporters, with its operators and its latest weights."""

import io

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import clconv  # noqa: E402
from clconv.torch import accelerate, optim  # noqa: E402
from networks_to_train import assert_close  # noqa: E402

pytestmark = [pytest.mark.thorough, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


def reloaded(exporter, exported):
    exporter.save(exported, file := io.BytesIO())
    file.seek(0)
    return exporter.load(file)


def scripted(model, x):
    return reloaded(torch.jit, torch.jit.script(model))


def traced(model, x):
    return reloaded(torch.jit, torch.jit.trace(model, x))


def exported(model, x):
    return reloaded(torch.export, torch.export.export(model, (x,))).module()


def trained(resident):
    """The original and its accelerated form, after a step."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(5, 4), nn.Tanh())
    model = accelerate(module, resident=resident)
    model(torch.randn(3, 5)).sum().backward()
    optim.SGD(model.parameters(), 0.5).step()
    return module, model


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("export", [scripted, traced, exported])
def test_an_export_computes_what_the_model_does(export, resident):
    _, model = trained(resident)
    example, other = torch.randn(2, 3, 5)
    found = export(model if export is exported else model.cpu(), example)(other)
    assert_close(found, model(other).cpu(), 1e-5)


def test_torchscript_refuses_resident_tensors():
    module, model = trained(resident=True)
    for export, given in (scripted, model), (scripted, module), (scripted, module[0]), (traced, model):
        with pytest.raises(clconv.Error, match=r"call model\.cpu\(\) first"):
            export(given, torch.randn(3, 5))


def test_other_modules_are_scripted_as_ever():
    inner, x = nn.Linear(5, 4), torch.randn(3, 5)
    assert_close(scripted(nn.Sequential(torch.jit.script(inner), nn.Tanh()), x)(x), inner(x).tanh(), 1e-6)
