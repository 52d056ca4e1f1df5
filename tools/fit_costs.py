"""Fits the prices of a cost model to what `sweep.py` measured, and rates them on layers left out of the fit.

PYTHONPATH=benchmarks python tools/fit_costs.py gpu --write
"""

import argparse
import json
from collections import defaultdict
from functools import partial

import numpy as np
from scipy.optimize import least_squares

from clconv.ops.common.gpu_costs import Coefficients
from clconv.ops.conv.forward.cpu.costs import Events
from measurements import folds, read_sweeps, share_of_best
from sweep import SURVEYS
from timing import geometric_mean

#: How much more the order of one layer's candidates counts than their absolute times.
ORDER_WEIGHT = 2.0
#: The pull of each price toward its first guess, which keeps those that the data leave open sensible.
GUESS_WEIGHT = 0.1


GPU_GUESS = Coefficients(
    multiplying=1.1, instructions=0.25, local=1, fetched=0.025, memory=0.7, own_start=2000, own_multiplying=0.8,
    own_instructions=2, own_waits=100, own_outputs=10, copied=1, launch=3000, split=2000, merged=10, overlap=3,
    all_fetched=0.02,
)  # fmt: skip
CPU_GUESS = Events(
    multiply_add=0.45, load=0.05, unaligned_load=0.3, distant_load=0.5, stall=0.5, shuffle=0.5, loop=5, pixel=3,
    store=1, scalar_store=1, copy=2, transposed_copy=4, scalar_copy=1, staged_row=30, input_transform=2,
    output_transform=2, partial_sum=1, spilled_byte=0.02, task=300, near_byte=0.4, far_byte=1, launch=37500,
    evicted_byte=0.05, spilled_address=1,
)  # fmt: skip
GUESSES = {"gpu": GPU_GUESS, "cpu": CPU_GUESS}


def fit(sweeps):
    """The sets of coefficients by name. Errors are ratios, and those of the fastest candidates matter most."""
    samples, algorithms, device = defaultdict(list), {}, sweeps[0].device
    for number, sweep in enumerate(sweeps):
        for choice, seconds in sweep.times.items():
            name = choice.algorithm.coefficients_name(sweep.problem, sweep.device)
            algorithms[name] = choice.algorithm
            counts = _counts(sweep, choice)
            if sweep.device.memory_rate != device.memory_rate:  # another card, which differs only in that
                counts = counts._replace(memory=counts.memory * device.memory_rate / sweep.device.memory_rate)
            samples[name].append((number, seconds, counts))
    return {name: _fit_set(algorithms[name], rows, device) for name, rows in sorted(samples.items())}


def _counts(sweep, choice):
    return choice.algorithm.counts(sweep.problem, sweep.device, choice.parameters)


def _fit_set(algorithm, rows, device):
    numbers, seconds, counts = zip(*rows, strict=True)
    counts = type(counts[0])(*np.array(counts, float).T)
    layers, seconds = np.unique(numbers, return_inverse=True)[1], np.array(seconds)
    typical_best = np.array([np.quantile(seconds[layers == n], 0.1) for n in range(layers.max() + 1)])
    weights = np.minimum(typical_best[layers] / seconds, 1) ** 2 / np.bincount(layers)[layers] ** 0.25
    start, prices = np.log(GUESSES[device.kind]), algorithm.coefficient_type

    def residuals(logs):
        errors = np.log(algorithm.clocks(counts, prices(*np.exp(logs)), device) / device.clock_hz / seconds)
        shared = (np.bincount(layers, errors * weights) / np.bincount(layers, weights))[layers]
        return np.hstack(
            [weights * (shared + ORDER_WEIGHT * (errors - shared)), GUESS_WEIGHT * (logs - start)]
        )

    found = least_squares(
        residuals, start, loss="soft_l1", f_scale=0.05, bounds=(start - 4, start + 2.2), ftol=1e-4
    )
    return prices(*(float(f"{price:.3g}") for price in np.exp(found.x)))


def estimate(sets, sweep, choice):
    coefficients = sets[choice.algorithm.coefficients_name(sweep.problem, sweep.device)]
    return choice.algorithm.clocks(_counts(sweep, choice), coefficients, sweep.device)


def held_out_shares(sweeps):
    """Each layer with its share of the best speed, under coefficients that were fitted without it."""
    for fitted, left_out in folds(sweeps):
        estimated = partial(estimate, fit(fitted))
        yield from ((sweep, share_of_best(sweep, estimated)) for sweep in left_out)


def report(sweeps, *, write):
    """Rates the model. `write` replaces the package's coefficients, for the algorithms that were measured."""
    shares = defaultdict(list)
    for sweep, share in held_out_shares(sweeps):
        shares[sweep.mode].append(share)
    print("The pick's speed as a share of the best candidate's, on layers left out of the fit:")
    for mode, values in shares.items():
        print(
            f"{mode:>10}: {geometric_mean(values):.1%} over {len(values)} layers, {min(values):.0%} at worst"
        )
    if write:
        file = next(iter(sweeps[0].times)).algorithm.coefficients_file
        sets = {name: coefficients._asdict() for name, coefficients in fit(sweeps).items()}
        file.write_text(json.dumps(json.loads(file.read_text()) | sets, indent=1) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("survey", choices=SURVEYS)
    parser.add_argument("--write", action="store_true", help="replace the package's coefficients")
    options = parser.parse_args()
    report(read_sweeps(options.survey), write=options.write)


if __name__ == "__main__":
    main()
