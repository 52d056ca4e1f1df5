"""The Gather and Scatter families, with indices that lie outside their axes and that only the device knows.

Under Oclgrind, any access outside a tensor fails the run.
"""

import numpy as np
import pytest

from clconv.onnx import InferenceSession
from graphs import TINY, on_each_kind
from onnx_models import normal, parse, serialized

pytestmark = [*TINY, pytest.mark.thorough]

X = normal(3, 3)
#: Just outside, far outside, and those that would lie inside if they were cut to 32 bits or multiplied by a stride.
STRAY = [3, -4, 2**31, 2**32, -(2**32), 2**62, 2**63 - 1, -(2**63), (2**64 + 2) // 3]
#: Of its rows, only the first has indices inside.
PLACES = np.array([[2, -3, 1], *np.reshape(STRAY, (3, 3))], np.int64)
PAIRS = np.array([[-1, 1], *([n, 0] for n in STRAY), *([1, n] for n in STRAY)], np.int64)


def run(device, outputs, nodes):
    model = parse(
        f"(float[3, 3] x, int64[4, 3] places, int64[19, 2] pairs) => ({outputs}) {{ {nodes} }}",
        18, tens=np.full(PLACES.shape, 10, np.float32), nines=np.full(len(PAIRS), 9, np.float32),
    )  # fmt: skip
    session = InferenceSession(serialized(model), device=device)
    return session.run(None, {"x": X, "places": PLACES, "pairs": PAIRS})


@on_each_kind
def test_gathers_give_zero(each_kind):
    nodes = "rows = Gather(x, places) elements = GatherElements(x, places) points = GatherND(x, pairs)"
    rows, elements, points = run(each_kind, "rows, elements, points", nodes)
    for found, first in (rows, X[PLACES[0]]), (elements, X[PLACES[0], range(3)]), (points, X[2, 1]):
        np.testing.assert_array_equal(found[0], first)
        np.testing.assert_array_equal(found[1:], 0)


@on_each_kind
def test_scatters_drop_the_update(each_kind):
    nodes = 'added = ScatterElements<reduction = "add">(x, places, tens) put = ScatterND(x, pairs, nines)'
    added, put = X.copy(), X.copy()
    added[PLACES[0], range(3)] += 10
    put[2, 1] = 9
    np.testing.assert_array_equal(run(each_kind, "added, put", nodes), [added, put])
