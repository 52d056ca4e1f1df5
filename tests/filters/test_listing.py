"""A filter lists its problems without running."""

from functools import partial

import numpy as np
import pytest

import clconv
from clconv.blur import problems_of_blur
from clconv.core.layout import Layout
from clconv.filtering.executor import ON_DEVICE
from clconv.runtime.device import caches_of, compiler_of, memory_of, restricted
from clconv.runtime.tensor import empty

FILTERS = {
    "gaussian": partial(clconv.gaussian_blur, sigma=1),
    "premultiplied": partial(clconv.box_blur, radius=1, premultiply=True),
    "nodata": partial(clconv.box_blur, radius=1, premultiply=True, nodata=0),
    "combined": partial(clconv.ndimage.laplace, output=np.float32),
    "dense": partial(clconv.ndimage.correlate, weights=np.arange(9).reshape(3, 3, 1) ** 2),
}


@pytest.mark.parametrize("name", FILTERS)
def test_a_filter_lists_the_problems_that_it_runs(name, device, monkeypatch):
    planned, listed = [], []

    def at_once(what, x, result, *_):
        y = empty(device, x.shape, result)
        listed.extend(what.problems(x._layout, y._layout, device))
        what.run(x, y, None, ON_DEVICE._replace(run=lambda problem, *_: planned.append(problem)))

    monkeypatch.setattr("clconv.filtering.apply._at_once", at_once)
    FILTERS[name](clconv.asarray(np.ones((9, 24, 4), np.uint8), device=device)[:, ::2])
    assert listed
    assert listed == list(dict.fromkeys(planned))


def test_listing_takes_no_memory_compiles_nothing_and_keeps_the_plans(device):
    variant = restricted(device)
    image = np.ones((9, 12, 4), np.uint8)
    clconv.box_blur(image, 3, device=variant)

    def state():
        return dict(caches_of(variant).plans), compiler_of(variant).builds, memory_of(variant).held_bytes

    before = state()
    listed = problems_of_blur(Layout.dense(image.shape, image.dtype), variant, box_radius=3)
    assert [(problem, None) for problem in listed] == list(before[0])
    assert len(problems_of_blur(Layout.dense((900, 700), image.dtype), variant, sigma=2, nodata=0)) > 3
    assert state() == before
