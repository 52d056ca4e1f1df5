"""Each algorithm for rank filters, on a CPU and a GPU, against sorting every window."""

import itertools

import numpy as np
import pytest
import scipy.ndimage

from clconv import ndimage
from clconv.core.element_types import TYPE_NAMES
from clconv.ops.filter.rank import keys
from clconv.ops.filter.rank.algorithms import RANK_ALGORITHMS
from clconv.ops.filter.rank.selection import selection_network
from clconv.runtime.device import restricted
from convolutions import ROUNDS
from filter_references import DEVICES, MODES, hard_array
from hard_data import KINDS
from rank_references import any_bits, assert_same, sorted_rank

DISK = np.hypot(*np.mgrid[-10:11, -10:11]) <= 10
RING = DISK & (np.hypot(*np.mgrid[-10:11, -10:11]) > 3)

#: The algorithm, type, shape, footprint and rank.
CASES = {
    "3x3 network": ("network", "uint8", (19, 150), np.ones((3, 3)), 4),
    "5x5 network of RGB": ("network", "float32", (11, 50, 3), np.ones((5, 5, 1)), 12),
    "van Herk": ("van_herk", "float32", (37, 270), np.ones((17, 22)), 0),
    "chords": ("chords", "float32", (9, 140), RING, -1),
    "radix selection": ("radix_select", "float32", (3, 4, 5, 40), np.ones((2, 3, 1, 2)), 4),
    "histogram": ("histogram", "int8", (3, 20, 31, 2), np.ones((2, 7, 10, 1)), 50),
    "sorted tile": ("sorted_tile", "float32", (2, 9, 20, 31, 2), np.ones((1, 2, 7, 10, 1)), 50),
    "sorted tile in global memory": ("sorted_tile", "float32", (30, 75), np.ones((40, 61)), 1000),
    "sliding": ("sliding", "float32", (40, 47), RING[::2], 50),
}
OFFERED = [
    pytest.param(name, "cpu", marks=pytest.mark.kernels)
    for name in CASES
    if not name.startswith("sorted tile")
]
OFFERED += [(name, "gpu") for name in CASES if name not in ("histogram", "sliding")]


def check(device, algorithm, image, footprint, rank, **options):
    found = ndimage.rank_filter(
        image, rank, footprint=footprint, algorithm=algorithm, device=device, **options
    )
    assert_same(found, sorted_rank(image, footprint, rank, **options))


@pytest.mark.thorough
@pytest.mark.parametrize(("name", "kind"), OFFERED)
def test_every_border_and_origin(name, kind, each_kind):
    algorithm, dtype, shape, footprint, rank = CASES[name]
    sizes = np.array(footprint.shape)
    for mode, origin in zip(MODES[:5], itertools.cycle([-(sizes // 2), (sizes - 1) // 2, 0]), strict=False):
        check(each_kind, algorithm, any_bits(shape, dtype), footprint, rank, mode=mode, cval=7, origin=origin)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), OFFERED)
def test_offsets_of_64_bits(name, kind, each_kind, monkeypatch):
    monkeypatch.setattr(keys, "index_type", lambda largest: np.dtype(np.int64))
    algorithm, dtype, shape, footprint, rank = CASES[name]
    check(restricted(each_kind, kind=kind), algorithm, any_bits(shape, dtype), footprint, rank)


@pytest.mark.oclgrind
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("algorithm", "size", "rank"),
    [("network", (3, 3), 4), ("van_herk", (5, 6), 0), ("chords", (2, 5), -1), ("radix_select", (2, 2), 1)],
)
def test_small_cases(algorithm, size, rank, kind, each_kind):
    check(each_kind, algorithm, any_bits((5, 11), "uint16"), np.ones(size), rank)


@pytest.mark.oclgrind
@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "kind"), [("histogram", "cpu"), ("sliding", "cpu"), ("sorted_tile", "gpu")]
)
def test_small_cases_for_one_kind_of_device(algorithm, kind, each_kind):
    check(each_kind, algorithm, any_bits((4, 9), "uint8"), np.ones((2, 3)), 2)


@pytest.mark.parametrize(("window", "run"), [((3, 3, 1), 4), ((2, 2, 3), 2), ((5, 1, 2), 8), ((1, 1, 11), 1)])
def test_networks_select_from_all_zeros_and_ones(window, run):
    """By the zero-one principle, that proves them for all inputs."""
    cells = list(np.ndindex(window))
    places = sorted({(y + down, z, x) for y, z, x in cells for down in range(run)})
    for down, rank in itertools.product(range(run), range(len(cells))):
        own = [(y + down, z, x) for y, z, x in cells]
        bits = np.arange(2 ** len(own)) >> np.arange(len(own))[:, None] & 1
        # A result that depends on a cell outside its window becomes NaN.
        inputs = dict.fromkeys(places, np.nan) | dict(zip(own, bits, strict=True))
        network, values = selection_network(frozenset(cells), rank, run), {}
        for number, (name, *operands) in network.steps.items():
            compare = np.minimum if name == "lower" else np.maximum
            values[number] = inputs[tuple(operands)] if name == "at" else compare(*map(values.get, operands))
        np.testing.assert_array_equal(values[network.results[down]], np.sort(bits, 0)[rank])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(TYPE_NAMES) * ROUNDS))
@pytest.mark.parametrize("name", DEVICES)
def test_every_algorithm_at_random(name, seed, request):
    kind, limits = DEVICES[name]
    device = restricted(request.getfixturevalue(kind), kind=kind, **limits)
    rng, dtype = np.random.default_rng([seed, len(name)]), TYPE_NAMES[seed % len(TYPE_NAMES)]
    for attempt in range(8):
        most = [(5000,), (70, 300), (50, 90, 4), (9, 20, 40), (3, 4, 5, 6, 7)][rng.integers(5)]
        shape = tuple(rng.integers(1, np.add(most, 1)))
        # Only the first attempt is small enough for a network, each of which is compiled.
        widest = round((30 if attempt == 0 else 900) ** (1 / len(shape)))
        sizes = np.where(rng.random(len(shape)) < 0.25, 1, rng.integers(1, widest + 1, len(shape)))
        footprint = rng.random(sizes) < rng.choice([0.5, 0.95, 1, 1])
        footprint.flat[rng.integers(footprint.size)] = True
        image = any_bits(shape, dtype, seed)
        if attempt % 2 and dtype not in ("bool", "bfloat16"):
            image = hard_array(shape, dtype, rng.choice(KINDS), seed)
        image = np.asfortranarray(image) if rng.random() < 0.2 else image
        options = {
            "mode": str(rng.choice(MODES[:5])),
            "cval": 1,
            "origin": rng.integers(-(sizes // 2), (sizes + 1) // 2),
        }
        algorithms = [one.name for one in RANK_ALGORITHMS if one.name != "network" or attempt == 0]
        for rank in -rng.integers(2), rng.integers(footprint.sum()):
            ran = 0
            for algorithm in algorithms:
                try:
                    check(device, algorithm, image, footprint, rank, **options)
                    ran += 1
                except NotImplementedError as error:
                    assert "leave algorithm= out" in str(error)  # noqa: PT017
            assert ran


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("dtype", [name for name in TYPE_NAMES if not name.endswith("float16")])
def test_non_flat_structures_in_every_type(dtype, kind, each_kind):
    rng = np.random.default_rng(0)
    image = (rng.random((23, 170)) * 100 + 20).astype(dtype)
    if image.itemsize <= 2:  # where SciPy's sums wrap in a defined way
        image = any_bits(image.shape, dtype)
    for structure in rng.integers(0, 9, (3, 4)), rng.random((2, 5)) * 9, [[3]]:
        for name, order in itertools.product(["grey_erosion", "grey_dilation"], "CF"):
            options = {"structure": structure, "mode": "constant", "cval": 1 if image.itemsize <= 2 else 30}
            expected = getattr(scipy.ndimage, name)(image, **options).astype(
                bool if dtype == "bool" else dtype
            )
            expected = expected.view(np.uint8) != 0 if dtype == "bool" else expected
            assert_same(getattr(ndimage, name)(image.copy(order), device=each_kind, **options), expected)
