"""Internal: what `clconv.blur` and `clconv.ndimage` share, from arguments to problems, tiles and Dask."""
