"""Sharpens a blurred volume and finds its spots, with one upload and one download.

python examples/deconvolve.py [PICTURE]

The volume is a simulated microscope's view of fluorescent beads, many of them in pairs that the blur merges.
It needs the `examples` extra.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import clconv
from clconv import array_api as xp
from clconv import ndimage, signal

SHAPE = 48, 256, 256
PHOTONS, BACKGROUND = 2e5, 20
ITERATIONS = 120
#: A spot is the largest voxel in a box of this size, and has at least this share of the brightest spot's value.
NEIGHBOURHOOD, THRESHOLD = (7, 3, 3), 0.15
ZOOM = 2


def point_spread_function() -> np.ndarray:
    """A Gaussian beam, which widens away from the focal plane, and so is not separable."""
    z, y, x = np.ogrid[-12:13, -15:16, -15:16]
    variance = 2.6**2 * (1 + (z / 6) ** 2)
    psf = np.exp(-(y**2 + x**2) / (2 * variance) - z**2 / 72) / variance
    return (psf / psf.sum()).astype(np.float32)


def simulate(psf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The beads' places, and a camera's counts of photons."""
    rng = np.random.default_rng(0)
    cells = np.stack(np.meshgrid(*(np.arange(28, n - 20, 40) for n in SHAPE[1:])), axis=-1).reshape(-1, 2)
    depths = rng.integers(16, SHAPE[0] - 16, len(cells))
    beads = np.column_stack([depths, cells + rng.integers(-8, 9, cells.shape)])
    partners = beads[::2] + rng.choice([(0, 0, 6), (0, 6, 0), (0, 4, 4), (0, 4, -4)], len(beads[::2]))
    beads = np.vstack([beads, partners])
    light = np.full(SHAPE, BACKGROUND, np.float32)
    for corner in beads - np.array(psf.shape) // 2:
        light[tuple(map(slice, corner, corner + psf.shape))] += PHOTONS * psf
    return beads, rng.poisson(light).astype(np.uint16)


def sharpen(counts: np.ndarray, psf: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Three views from above: the brightest voxel of each column before and after, and each spot's depth or -1."""
    volume = clconv.asarray(counts).astype(np.float32)  # the upload
    light = xp.clip(volume - BACKGROUND, min=0)
    sharp = signal.richardson_lucy(light, psf, ITERATIONS, clip=False)
    is_spot = (sharp == ndimage.maximum_filter(sharp, NEIGHBOURHOOD)) & (sharp > THRESHOLD * sharp.max())
    depths = xp.arange(len(counts), dtype=np.float32)[:, None, None]
    views = xp.stack([light.max(axis=0), sharp.max(axis=0), xp.where(is_spot, depths, -1).max(axis=0)])
    before, after, spots = views.numpy()  # the download
    return before, after, spots


def picture(before: np.ndarray, after: np.ndarray, spots: np.ndarray) -> Image.Image:
    """The two views side by side, with a ring around each spot."""
    grey = np.hstack([np.sqrt(view.clip(0) / view.max()) for view in (before, after)])
    image = Image.fromarray((255 * grey).astype(np.uint8).repeat(ZOOM, 0).repeat(ZOOM, 1)).convert("RGB")
    draw = ImageDraw.Draw(image)
    for y, x in ZOOM * (np.argwhere(spots >= 0) + np.array([0.5, before.shape[1] + 0.5])):
        draw.ellipse((x - 6, y - 6, x + 5, y + 5), outline="orange")
    draw.text((6, 4), "recorded", fill="white")
    draw.text((ZOOM * before.shape[1] + 6, 4), "deconvolved", fill="white")
    return image


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", nargs="?", type=Path, default=Path("deconvolved.png"))
    path = parser.parse_args(arguments).picture
    psf = point_spread_function()
    beads, counts = simulate(psf)
    start = time.perf_counter()
    before, after, spots = sharpen(counts, psf)
    seconds = time.perf_counter() - start
    picture(before, after, spots).save(path)
    print(
        f"Found {np.count_nonzero(spots >= 0)} spots for {len(beads)} beads in {seconds:.1f} s; wrote {path}"
    )


if __name__ == "__main__":
    main()
