"""Picture files for `clconv blur`.

A format's module reads a file into a `model.Picture` and writes one back. `formats` chooses the module,
and `convert` first reduces the picture to what that format holds, with a note for each loss.
"""

DEFAULT_MAX_PIXELS = 250_000_000
