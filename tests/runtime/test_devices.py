"""Finding and choosing devices, and what a process may expect of the drivers."""

import os
import pickle
import platform
from importlib import import_module

import pytest

import clconv
from clconv.runtime import compiler, drivers
from clconv.runtime.device import Device, capabilities_of


def test_importing_touches_no_driver(python):
    code = "import sys, clconv; print([m for m in ('pyopencl', 'numpy') if m in sys.modules])"
    assert python(code) == "[]"


def test_every_public_name_loads():
    assert all(getattr(clconv, name) is not None for name in dir(clconv))
    with pytest.raises(AttributeError, match="conv4d"):
        _ = clconv.conv4d


def test_ways_to_name_a_device(device, monkeypatch):
    listed = clconv.devices()
    index = listed.index(device)
    assert [other.kind for other in listed] == sorted((other.kind for other in listed), reverse=True)
    assert device.memory > 0
    for spec in device, index, str(index), f" {device.name} {device.driver} ".upper():
        assert clconv.device(spec).name == device.name
    assert clconv.device(device.kind).kind == device.kind
    assert pickle.loads(pickle.dumps(device)) is device
    monkeypatch.setenv("CLCONV_DEVICE", "abacus")
    assert clconv.device(index) is device
    with pytest.raises(ValueError, match="'abacus' matches none of"):
        clconv.device()


@pytest.mark.parametrize(
    ("spec", "kind"), [(99, ValueError), (-1, ValueError), (1.5, TypeError), (True, TypeError)]
)
def test_a_wrong_spec(spec, kind):
    with pytest.raises(kind, match=str(spec)) as caught:
        clconv.device(spec)
    assert isinstance(caught.value, clconv.Error)


def test_features_can_be_hidden(device, monkeypatch):
    monkeypatch.setenv("CLCONV_DISABLE", " Float64, subgroups,mma,")
    before, after = capabilities_of(device).features, capabilities_of(Device(device._handle)).features
    assert after == {name for name in before if "subgroup" not in name} - {
        "float64",
        "mma",
        "wgmma",
        "xmx8",
        "xmx16",
    }
    monkeypatch.setenv("CLCONV_DISABLE", "warp_drive")
    with pytest.raises(ValueError, match="CLCONV_DISABLE names 'warp_drive'; it takes float64"):
        Device(device._handle).synchronize()


@pytest.mark.skipif(platform.system() != "Linux", reason="only Linux's loader can be kept from its drivers")
def test_without_a_driver_the_error_says_what_to_install(python, tmp_path):
    code = """
        from importlib import metadata
        metadata.files = lambda name: []
        import sys, clconv, clconv.cli
        print(clconv.devices())
        try:
            clconv.conv2d([[[1]]], [[[[1]]]])
        except clconv.Error as error:
            print(error)
        sys.stderr = sys.stdout
        print(clconv.cli.main(["devices"]))
    """
    printed = python(code, OCL_ICD_VENDORS=tmp_path, OCL_ICD_FILENAMES=None, CLCONV_DEVICE=None)
    message = f"no OpenCL device was found: {drivers.installation_advice()}"
    assert printed.splitlines() == ["[]", message, f"clconv: {message}", "1"]


@pytest.mark.parametrize(
    ("system", "machine", "offers_extra"),
    [
        ("Linux", "x86_64", True),
        ("Linux", "aarch64", False),
        ("Windows", "AMD64", True),
        ("Darwin", "arm64", False),
    ],
)
def test_the_advice_fits_the_system(monkeypatch, system, machine, offers_extra):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert ("[cpu]" in drivers.installation_advice()) == offers_extra
    assert ("apt install" in drivers.installation_advice()) == (system == "Linux")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs POSIX")
def test_signals_survive_and_a_forked_child_gets_an_error(python):
    code = """
        import os, signal, numpy as np, clconv
        signal.signal(signal.SIGUSR1, lambda *_: print("handled", flush=True))
        x = clconv.asarray(np.ones((1, 2, 50, 60), np.float32))
        layer = clconv.Conv2d(np.ones((1, 2, 1, 1)))
        layer(x).numpy()
        signal.raise_signal(signal.SIGUSR1)
        if not os.fork():
            signal.alarm(20)
            for call in lambda: layer(x), x.numpy, lambda: clconv.asarray([1]):
                try:
                    call()
                except clconv.Error as error:
                    print("spawn" in str(error), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(code).split() == ["handled", "True", "True", "True"]


def test_a_driver_that_cannot_compile_is_passed_over_with_a_warning(device, monkeypatch):
    broken, module = Device(device._handle), import_module("clconv.runtime.device")
    broken.name = "Broken"
    monkeypatch.setattr(module, "devices", lambda: [broken, device])
    monkeypatch.setattr(compiler, "_PRELUDE", "#error unknown target CPU\n")
    monkeypatch.setattr("clconv.runtime.loop_check.handles", lambda: [broken._handle, device._handle])
    with pytest.warns(UserWarning, match="(?s)passes over a device.*cannot compile.*unknown target CPU"):
        assert module._first_usable.__wrapped__("") is device
    with pytest.raises(clconv.Error, match=r"(?s)no usable device.*unknown target CPU"):
        module._first_usable.__wrapped__("broken")
