"""The cost models against stored measurements. Nothing is timed here."""

from collections import defaultdict

import pytest

from fit_costs import GUESSES, held_out_shares
from measurements import read_sweeps, share_of_best
from timing import geometric_mean


def means_by_mode(shares):
    found = defaultdict(list)
    for sweep, share in shares:
        found[sweep.mode].append(share)
    return {mode: geometric_mean(values) for mode, values in found.items()}


@pytest.mark.thorough
@pytest.mark.parametrize(
    "kind", [*GUESSES, "cpu_volume", "matmul", "matrix_unit", "narrow", "weight_gradient"]
)
def test_the_shipped_prices_pick_nearly_the_fastest(kind):
    sweeps = read_sweeps(kind)
    least = {"cpu_volume": 25, "matmul": 50, "matrix_unit": 70, "narrow": 30, "weight_gradient": 50}
    assert len(sweeps) > least.get(kind, 90)
    assert min(means_by_mode((sweep, share_of_best(sweep)) for sweep in sweeps).values()) > 0.85


@pytest.mark.thorough
@pytest.mark.parametrize("kind", GUESSES)
def test_the_fit_holds_on_layers_left_out_of_it(kind):
    assert min(means_by_mode(held_out_shares(read_sweeps(kind))).values()) > 0.85
