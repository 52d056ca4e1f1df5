"""A stand-in for a driver that mistreats chosen kernels. It wraps the real driver."""

import warnings
from contextlib import contextmanager

import numpy as np

import clconv
from clconv.core.recipe import Operand
from clconv.runtime import binder
from clconv.runtime.device import capabilities_of, compiler_of, restricted
from clconv.runtime.drivers import cl
from clconv.runtime.plan import Plan

#: The ways in which `FaultyDriver.fail` can make a kernel fail, with the words that a warning must have for each.
FAULTS = {
    "refused": "does not build.*the stand-in refuses",
    "not created": "cannot create",
    "too large": "bytes of local memory",
    "not launched": "OUT_OF_RESOURCES",
    "one wrong element": "is wrong: it gave",
}


class FaultyDriver:
    """Each `new_device` is as in a new process: it knows only what is on disk."""

    def __init__(self, real, monkeypatch):
        self._real, self._monkeypatch = real, monkeypatch
        #: The launches that were accepted, and the sources that were compiled or loaded.
        self.launched, self.compiled = [], []
        #: What the compiler makes of a source.
        self.rewrite = lambda source: source
        #: For a launch: the status that it returns, its kernel's limits, and whether it spoils one output.
        self.status = lambda launch: 0
        self.limits = lambda launch: (launch.group_size[0] * 1024, 0)
        self.spoils = lambda launch: False
        launch_of, create, launcher, run = {}, binder.checked_kernel, binder.launcher, Plan.run

        def checked_kernel(program, launch, device):
            monkeypatch.setattr(binder, "kernel_limits", lambda kernel, handle: self.limits(launch))
            kernel = create(program, launch, device)
            launch_of[kernel.int_ptr] = launch
            return kernel

        def faulty_launcher(queue, kernel, *sizes):
            launch, real_call = launch_of[kernel.int_ptr], launcher(queue, kernel, *sizes)
            return lambda: self.status(launch) or self.launched.append(launch) or real_call()

        def spoiling_run(plan, operands, *rest, **keywords):
            run(plan, operands, *rest, **keywords)
            if any(map(self.spoils, plan.recipe.launches)):
                _spoil(plan, operands)

        monkeypatch.setattr(binder, "checked_kernel", checked_kernel)
        monkeypatch.setattr("clconv.runtime.fallback.checked_kernel", checked_kernel)
        monkeypatch.setattr(binder, "launcher", faulty_launcher)
        monkeypatch.setattr(Plan, "run", spoiling_run)

    def new_device(self):
        device = restricted(self._real)
        device._backend.capabilities = capabilities_of(self._real)
        device._backend.team = None  # under PoCL too, every launch goes to the driver
        compiler = compiler_of(device)
        build = compiler._load_or_build
        compiler._load_or_build = lambda source: self.compiled.append(source) or build(self.rewrite(source))
        self.launched.clear()
        self.compiled.clear()
        return device

    def fail(self, fault, is_victim):
        """From now on, the sources for which `is_victim` holds have that one of the `FAULTS`."""
        if fault == "refused":
            self.rewrite = lambda source: "#error the stand-in refuses\n" if is_victim(source) else source
        elif fault == "not created":
            self.rewrite = lambda source: "kernel void other(void) {}" if is_victim(source) else source
        elif fault == "too large":
            self.limits = lambda launch: (2**20, 2**30 * is_victim(launch.source))
        elif fault == "not launched":
            self.status = lambda launch: cl.status_code.OUT_OF_RESOURCES * is_victim(launch.source)
        else:
            self.spoils = lambda launch: is_victim(launch.source)
            self._monkeypatch.setenv("CLCONV_CHECK", "1")

    def sources_of(self, call, skipped=()):
        """The sources that `call(device)` launches on a sound driver, but for kernels with the `skipped` names."""
        call(self.new_device())
        return {launch.source for launch in self.launched if launch.kernel not in skipped}


def _spoil(plan, operands):
    """Overwrites the first element of a result with one that no check's data gives."""
    names = {a.name for launch in plan.recipe.launches for a in launch.arguments if isinstance(a, Operand)}
    tensor = operands["y0" if "y0" in names else "output"]
    itemsize = tensor.dtype.itemsize if isinstance(tensor, clconv.Tensor) else _itemsize(tensor)
    wrong = np.full(itemsize, 0x72 if itemsize > 1 else 0xFC, np.uint8)
    cl.enqueue_copy(plan._backend.queue, tensor._buffer, wrong, dst_offset=tensor._offset * itemsize)


def _itemsize(checked_array):
    """The elements of a plain recipe's check start after 1 KiB, and perhaps after a few more for their alignment."""
    return 1 << round(np.log2(1024 / checked_array._offset))


@contextmanager
def recorded_warnings():
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        messages = []
        yield messages
    messages += [str(warning.message) for warning in found if "clconv" in str(warning.message)]
