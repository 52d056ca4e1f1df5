"""Richardson-Lucy deconvolution, with every iteration on the device."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..core.layout import Layout, Shape
from ..core.recipe import Operand, Recipe
from ..ops.filter.fft.launches import Epilogue, Step
from ..ops.filter.fft.problem import SpectralProblem, transforms_of
from ..planning.planner import choice_for, plan_for
from ..runtime.device import Device, caches_of, capabilities_of
from ..runtime.plan import Plan
from ..runtime.tensor import Tensor, allocate, copy_into, empty, layout_of, reinterpret, upload
from .executor import ON_DEVICE, Executor
from .filters import Filter, Halo

#: As in scikit-image: the first estimate, and what keeps a divisor from zero.
_START, _EPSILON = 0.5, 1e-12
#: An FFT's multiply-adds for each element, roughly.
_WORK = 1000
_SPECTRA = Operand("spectra")


@dataclass(frozen=True)
class RichardsonLucy(Filter):
    """An iteration is two convolutions, whose epilogues divide the image and multiply the estimate."""

    #: The point spread function in float64, with as many axes as the image.
    data: bytes
    window: Shape
    iterations: int
    clips: bool
    #: Where the blurred estimate is below this, the quotient is zero.
    least_divisor: float

    def run(self, x: Tensor, y: Tensor, algorithm: str | None, executor: Executor) -> None:
        """`y` is dense. The plans are its own, since they keep their spectra, and so a dry run lists nothing."""
        if executor is not ON_DEVICE:
            return
        device, layout = y.device, layout_of(y)
        start = upload(np.full(1, _START, y.dtype), device)
        copy_into(y, reinterpret(start, Layout(y.shape, (0,) * y.ndim, y.dtype)))
        if not self.iterations:
            return
        if x.dtype != y.dtype or x.strides != y.strides:
            x = copy_into(allocate(device, layout), x)
        spectra_bytes, transform, divide, multiply, finish = self._plans(layout, device)
        psf = np.frombuffer(self.data, np.float64).reshape(self.window)
        forward, backward = (empty(device, (spectra_bytes // y.dtype.itemsize,), y.dtype) for _ in range(2))
        for spectra, weights in (forward, np.flip(psf)), (backward, psf):
            transform.run(
                {"weight": upload(np.ascontiguousarray(weights, y.dtype), device), "spectra": spectra}
            )
        ratio = allocate(device, layout)
        dividing = {"input": y, "spectra": forward, "other": x, "output": ratio}
        multiplying = {"input": ratio, "spectra": backward, "other": y, "output": y}
        for left in reversed(range(self.iterations)):
            divide.run(dividing)
            (multiply if left else finish).run(multiplying)

    def _plans(self, layout: Layout, device: Device) -> tuple[int, Plan, Plan, Plan, Plan]:
        """The size of a spectrum, the plan that makes one, and a plan for each epilogue."""
        axes = tuple(range(len(self.window)))
        weights = Layout.dense(self.window, layout.dtype)
        problem = SpectralProblem(layout, weights, layout, axes, tuple(size // 2 for size in self.window))
        plans, key = caches_of(device).plans, (problem, self.clips, self.least_divisor)
        if found := plans.get(key):
            return found  # type: ignore[no-any-return]
        plan_for(problem, device)  # builds and checks the same kernels
        choice = choice_for(problem, device)
        transforms = transforms_of(problem, choice.limits or capabilities_of(device), choice.parameters)
        epilogues = (
            Epilogue(Step.DIVIDE, _EPSILON, self.least_divisor),
            Epilogue(Step.MULTIPLY),
            Epilogue(Step.MULTIPLY, limit=1.0 if self.clips else math.inf),
        )
        launches = [
            transforms.launches((Operand("weight"),), _SPECTRA, correlates=False),
            *(replace(transforms, epilogue=epilogue).launches(None, _SPECTRA) for epilogue in epilogues),
        ]
        made = transforms.spectra_bytes, *(Plan(Recipe(tuple(own)), device) for own in launches)
        return plans.remember(key, made)  # type: ignore[no-any-return]

    def halo(self, axis: int) -> Halo:
        return Halo(2 * self.iterations * (self.window[axis] // 2))

    @property
    def work(self) -> int:
        return _WORK
