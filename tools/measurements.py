"""Reads what `sweep.py` measured, and rates a cost model against it."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from clconv.cli.layers import Layer
from clconv.core.architectures import HOPPER, Architecture
from clconv.core.capabilities import NVIDIA_LOCAL_BYTES, Capabilities
from clconv.core.features import with_dependents
from clconv.ops.conv.weight_gradient.gpu.costs import GradientGpuAlgorithm
from clconv.ops.matmul.gpu.tiles import GpuMatmul
from clconv.planning.choice import choices
from clconv.runtime.architectures import as_planned
from modes import MODES, conv_problem
from products import Product
from training_layers import problem_for

FOLDER = Path(__file__).with_name("measured")


class Sweep(NamedTuple):
    """One layer in one mode."""

    mode: str
    layer: Layer | Product
    problem: object
    device: Capabilities
    #: The seconds of each `Choice` that was measured and is still a candidate.
    times: dict


def recorded_device(head):
    """The capabilities in a sweep's first line."""
    features = frozenset(head["features"])
    # The CPU's file has no architecture, and its model reads none.
    architecture = Architecture(*head["architecture"]) if "architecture" in head else HOPPER
    fields = head | {
        "features": features,
        "max_image": tuple(head["max_image"]),
        "architecture": as_planned(
            architecture._replace(register_steps=tuple(architecture.register_steps)), features
        ),
    }
    return Capabilities(**{name: value for name, value in fields.items() if name != "device"})


def problem_of(survey, layer, mode):
    if survey == "matmul":
        return layer.problem(MODES[mode].dtype, MODES[mode].precision)
    if survey.endswith("weight_gradient"):
        return problem_for("weight", layer, MODES[mode].dtype)
    return conv_problem(layer, MODES[mode])


def read_sweeps(survey):
    """A file may join the sweeps of several cards, each of which starts with its capabilities."""
    sweeps = []
    for row in map(json.loads, (FOLDER / f"{survey}.jsonl").read_text().splitlines()):
        if "device" in row:
            whole = recorded_device(row)
            continue
        mode, layer, device = (
            MODES[row["mode"]],
            (Product if survey == "matmul" else Layer)(*row["layer"]),
            whole,
        )
        if mode.hidden:
            features = whole.features - with_dependents(set(mode.hidden))
            device = replace(
                whole,
                features=features,
                local_bytes=NVIDIA_LOCAL_BYTES,
                architecture=as_planned(whole.architecture, features),
            )
        problem = problem_of(survey, layer, row["mode"])
        measured = {
            (name, *entry[:-1]): entry[-1] / 1e6
            for name, entries in row["times"].items()
            for entry in entries
        }
        candidates = {(c.algorithm.name, *c.parameters): c for c in _candidates(problem, device)}
        times = {
            candidates[key]: seconds for key, seconds in measured.items() if key in candidates and seconds
        }
        if times:
            sweeps.append(Sweep(row["mode"], layer, problem, device, times))
    return sweeps


def _candidates(problem, device):
    """With those that the present coefficients find hopeless, since the next fit may not."""
    with (
        mock.patch.object(GradientGpuAlgorithm, "hopeless", math.inf),
        mock.patch.object(GpuMatmul, "hopeless", math.inf),
    ):
        return choices(problem, device)


def share_of_best(sweep, estimate=lambda sweep, choice: choice.seconds):
    """The speed of the candidate with the lowest estimate, as a share of the fastest one's."""
    picked = min(sweep.times, key=lambda choice: estimate(sweep, choice))
    return min(sweep.times.values()) / sweep.times[picked]


def folds(sweeps, count=5):
    """Pairs of (layers to fit, layers left out). A layer is left out in every mode and batch at once."""
    shapes = list(dict.fromkeys(sweep.layer[2:] for sweep in sweeps))
    for fold in range(count):
        left_out = set(shapes[fold::count])
        yield (
            [s for s in sweeps if s.layer[2:] not in left_out],
            [s for s in sweeps if s.layer[2:] in left_out],
        )
