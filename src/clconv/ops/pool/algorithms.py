"""Every pooling algorithm. The planner, the tuner and the tests all find them here."""

from .direct import Direct
from .rows import Rows
from .split import Split

ALGORITHMS = (Direct(), Rows(), Split())
