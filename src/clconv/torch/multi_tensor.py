"""Runs a formula, or takes norms, over lists of resident tensors, with one launch for each buffer that they lie in."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..core.capabilities import Capabilities
from ..core.comparison import Expected
from ..core.element_types import ELEMENT_TYPES
from ..core.layout import Array, DType, Layout
from ..core.lower_limits import limits_for_plain_work
from ..core.recipe import Recipe
from ..ops.multi_tensor.formulas import Formula
from ..ops.multi_tensor.recipes import formula_recipe, norms_recipe, packed_numbers
from ..runtime.device import Device, caches_of, capabilities_of
from ..runtime.fallback import Attempt, first_working_plan
from ..runtime.tensor import Tensor, buffer_of, empty
from ..runtime.trial import Trial
from .device_tensor import DeviceTensor, device_view, wrapper
from .forms import note_form
from .placement import Placement, Rows
from .residence import COHERENCE, Residence

#: The arrays of a check: one of several chunks that ends in part of a vector, and a short one.
_CHECKED_ROWS = (2**14 + 4099, 0), (5, 2**14 + 4099)
_CHECKED_LENGTH = sum(length for length, _ in _CHECKED_ROWS)


def are_alike(tensors: Sequence[Any]) -> bool:
    """Whether they are dense resident floats of one shape, order in memory, type and device."""
    kind = None
    for x in tensors:
        if type(x) is not DeviceTensor:
            return False
        own = (x._form or note_form(x)).kind
        if own is None or (own is not kind and kind is not None and own != kind):
            return False
        kind = own
    return True


def apply(
    formula: Formula,
    rows: Rows,
    numbers: Sequence[float],
    written: int = 1,
    shared: DeviceTensor | None = None,
    placement: Placement | None = None,
) -> Placement:
    """The tensors of a row `are_alike`. The formula writes to its first `written`.

    No row may write to what another row uses. `shared` has the type and the device of all of them. `placement` is one
    that an earlier call returned. The caller has held `COHERENCE` since it found that this `fits` the rows.
    """
    targets = [x._residence for row in rows for x in row[:written]]
    with COHERENCE:
        if shared is not None:
            shared._residence.before_read()
            targets += [shared._residence] * (formula.shared == "flag")
        if placement is None:
            for residence in targets:
                residence.before_write()
            placement = Placement(rows)
        for batch in placement.batches:
            device, dtype, table, operands = (
                batch.device,
                batch.layout.dtype,
                batch.table,
                batch.operands(rows),
            )
            if shared is not None:
                operands["shared"] = device_view(shared)
            if plan := caches_of(device).plans.get(key := (formula, dtype, table.shape, table.tobytes())):
                plan.run(operands, scalars=[packed_numbers(numbers, dtype)])
            else:
                recipe = partial(formula_recipe, formula, table, numbers, dtype)
                check = partial(_formula_fault, formula, len(rows[0]), dtype, device)
                _run_first(
                    key, recipe, check, operands, device, f"the multi-tensor {formula.function.__name__}"
                )
        for residence in targets:
            residence.after_write()
    return placement


def norms(tensors: Sequence[DeviceTensor], order: float) -> list[DeviceTensor]:
    """The norm of order 1, 2 or infinity of each dense tensor. Those of one buffer lie side by side."""
    found: list[Any] = [None] * len(tensors)
    rows = [[x] for x in tensors]
    for batch in Placement(rows).batches:
        device, dtype, table, operands = batch.device, batch.layout.dtype, batch.table, batch.operands(rows)
        operands["output"] = output = empty(device, (len(table),), dtype)
        if plan := caches_of(device).plans.get(key := ("norms", order, dtype, table.tobytes())):
            plan.run(operands)
        else:
            recipe = partial(norms_recipe, order, table, dtype)
            check = partial(_norms_fault, order, dtype, device)
            _run_first(key, recipe, check, operands, device, "multi-tensor norms")
        residence = Residence(device, output.nbytes, buffer_of(output))
        for place, index in enumerate(batch.indices):
            found[index] = wrapper(residence, (), (), tensors[index].dtype, place)
    return found


def _run_first(
    key: Any,
    recipe: Callable[[Capabilities], Recipe],
    check: Callable[[Capabilities], str | None],
    operands: Mapping[str, Tensor],
    device: Device,
    work: str,
) -> None:
    def attempts() -> Iterator[Attempt]:
        for limits in limits_for_plain_work(capabilities_of(device)):
            yield Attempt(work, recipe(limits), partial(check, limits))

    caches_of(device).plans.remember(key, first_working_plan(attempts, operands, device, work))


def _trial(names: Sequence[str], dtype: DType, **others: Layout) -> Trial:
    trial, rng = (
        Trial(dict.fromkeys(names, Layout.dense((_CHECKED_LENGTH,), dtype)) | others),
        np.random.default_rng(0),
    )
    for name in names:
        trial.arrays[name][...] = rng.uniform(0.5, 1.5, _CHECKED_LENGTH)
    return trial


def _checked_rows(operands: int) -> Array:
    return np.array([(length, *[offset] * operands) for length, offset in _CHECKED_ROWS])


def _formula_fault(
    formula: Formula, operands: int, dtype: DType, device: Device, limits: Capabilities
) -> str | None:
    names, numbers = [f"x{index}" for index in range(operands)], np.linspace(0.25, 1.125, 8)
    trial = _trial(names, dtype, **{"shared": Layout.dense((), dtype)} if formula.shared else {})
    expected = {}
    if formula.shared:
        trial.arrays["shared"][...] = numbers[0]
    if formula.shared == "flag":
        trial.arrays["x0"][100], expected["shared"] = np.inf, Expected(np.ones(()))
    results = formula([trial.arrays[name].astype(np.float64) for name in names], list(numbers))
    expected |= {
        name: Expected(y, 16 * ELEMENT_TYPES[dtype].tolerance)
        for name, y in zip(names, results, strict=False)
    }
    return trial.fault(
        formula_recipe(formula, _checked_rows(operands), list(numbers), dtype, limits), device, expected
    )


def _norms_fault(order: float, dtype: DType, device: Device, limits: Capabilities) -> str | None:
    trial = _trial(["x0"], dtype, output=Layout.dense((len(_CHECKED_ROWS),), dtype))
    values = trial.arrays["x0"].astype(np.float64)
    wanted = np.array(
        [np.linalg.norm(values[start : start + length], order) for length, start in _CHECKED_ROWS]
    )
    expected = {"output": Expected(wanted, 4 * ELEMENT_TYPES[dtype].tolerance * wanted)}
    return trial.fault(norms_recipe(order, _checked_rows(1), dtype, limits), device, expected)
