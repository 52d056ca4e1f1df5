"""Writes a model's outputs."""

import zipfile
from pathlib import Path

import numpy as np

from ...core.element_types import is_bfloat16
from ...core.errors import ArgumentError
from ...core.layout import Array
from ...pictures import formats
from ...pictures.atomic import replacing
from ...pictures.model import Page, Picture
from .feeding import Preparation, channel_axis
from .names import file_names
from .sources import File, Job


def destinations(output: Path, names: list[str], jobs: list[Job], model: Path) -> list[dict[str, Path]]:
    """The file for each output, in each run. It is settled before any work is done."""
    if output.is_dir() or not (output.suffix.lower() == ".npz" or formats.by_suffix(output)):
        if output.exists() and not output.is_dir():
            raise ArgumentError(
                f"{output} is a file, but its name ends in none of .npz, .npy and a picture's"
            )
        stems = [next((x.path.stem for x in _files(job) if x.names_its_run), None) for job in jobs]
        runs = [""] if stems == [None] else file_names([stem or "" for stem in stems])
        files = dict(zip(names, file_names(names), strict=True))
        places = [{name: output / run / f"{file}.npy" for name, file in files.items()} for run in runs]
    elif len(jobs) > 1:
        raise ArgumentError(f"{len(jobs)} runs cannot share {output}; give a folder")
    elif len(set(names)) > 1 and output.suffix.lower() != ".npz":
        raise ArgumentError(
            f"the model's {len(names)} outputs cannot share {output}; give a folder or an .npz file"
        )
    else:
        places = [dict.fromkeys(names, output)]
    sources = {path.resolve() for path in (model, *(file.path for job in jobs for file in _files(job)))}
    for path in (path for place in places for path in place.values()):
        if path.resolve() in sources:
            raise ArgumentError(f"{path} is an input, and would be overwritten; give another --output")
    return places


def _files(job: Job) -> list[File]:
    return [source for source in job.values() if isinstance(source, File)]


def write(arrays: dict[str, Array], place: dict[str, Path], preparation: Preparation) -> None:
    # NumPy's files cannot name bfloat16, and float32 holds it exactly.
    arrays = {name: x.astype(np.float32) if is_bfloat16(x.dtype) else x for name, x in arrays.items()}
    for name, path in place.items():
        if (format := formats.by_suffix(path)) is None:
            _write_archive(arrays, path)
            return
        if format is formats.NPY:
            with replacing(path) as file:
                np.save(file, arrays[name])
        else:
            page = Page.from_channels(_pixels(name, arrays[name], preparation))
            formats.write(Picture("", [page]), path, format)


def _write_archive(arrays: dict[str, Array], path: Path) -> None:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in zip(file_names(list(arrays)), arrays.values(), strict=True):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _pixels(name: str, array: Array, preparation: Preparation) -> Array:
    """(H, W, C) in 8 bits. Values from 0 to white cover the range."""
    image = array[None] if array.ndim == 2 else array
    if (axis := channel_axis(list(image.shape))) is None or not image.size:
        raise ArgumentError(f"the output {name!r} of shape {array.shape} is no picture; write a .npy file")
    image = np.moveaxis(image.reshape(image.shape[-3:]), axis, -1).astype(np.float32)
    white = preparation.white or (1 if array.dtype.kind in "fb" else 255)
    pixels = np.rint(np.clip(np.nan_to_num(image) / white, 0, 1) * 255).astype(np.uint8)
    return np.ascontiguousarray(pixels[..., ::-1] if preparation.bgr and image.shape[2] == 3 else pixels)
