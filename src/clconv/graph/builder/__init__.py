"""`Graph`: what a front end calls to describe a network, for one set of input shapes."""

from .windows import WindowedLayers


class Graph(WindowedLayers):
    """Shapes, broadcasting and negative axes are NumPy's. A fault raises a `clconv.Error` at once.

    Work on constants is done on the host and gives a constant, whose contents are `value.array`: so shape
    arithmetic needs no special care. Values have `+ - * /`. Write operators out in primitives; they are fused later.

    Its methods are in this package's modules, each of which builds on the one before: `nodes`, `shaping`,
    `arithmetic`, `layers` and `windows`.
    """
