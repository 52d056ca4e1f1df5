"""Keeps a value that one `image` convolution passes to the next in an OpenCL image, which saves converting it."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from ...core.recipe import Image, Scratch
from ...ops.conv.forward.gpu import image
from ...ops.conv.problem import ConvProblem
from .memory import share_buffers
from .placement import Block, Place, Placed


def image_links(nodes: Sequence[Placed], layers: Mapping[int, ConvProblem]) -> dict[int, image.Links]:
    """The links, by node index, for the layers that can read or write such an image.

    `layers` has the problem of each node that runs as `image`, by its index.
    """
    writers: dict[Place, int] = {}
    #: For each layer that reads an image, the layer that writes it.
    sources: dict[int, int] = {}
    for index, problem in layers.items():
        places = nodes[index].places
        reads_plainly, writes_plainly = image.has_plain_slices(problem)
        writer = writers.get(places["input"])
        if reads_plainly and writer is not None and layers[writer].output == problem.input:
            sources[index] = writer
        if writes_plainly:
            writers[places["output"]] = index
    read: set[Block] = {
        places[name].block
        for index, (node, places) in enumerate(nodes)
        for name in node.inputs
        if not (name == "input" and index in sources)
    }

    # Values whose live ranges do not overlap share an image, if they need the same size.
    lives: dict[Image, dict[int, dict[Hashable, int]]] = defaultdict(lambda: defaultdict(dict))
    for reader, writer in sources.items():
        for index in (writer, reader):
            lives[image.input_image(layers[reader])][index][writer] = 1
    images = {
        writer: Scratch(f"image {number}", storage)
        for storage, steps in lives.items()
        for writer, number in share_buffers([steps[index] for index in sorted(steps)])[0].items()
    }
    links = {}
    for index in {*sources, *sources.values()}:
        block = nodes[index].places["output"].block
        is_read = index not in images or block in read or block.external is not None
        links[index] = image.Links(images.get(sources.get(index)), images.get(index), is_read)
    return links
