"""Every algorithm for transposed convolution."""

from ..forward import algorithms as forward
from .cpu.polyphase import CpuPolyphase
from .depthwise import DepthwisePhases
from .phases import Phased
from .polyphase import Polyphase
from .shuffled import Shuffled

ALGORITHMS = (*map(Phased, forward.ALGORITHMS), Shuffled(), Polyphase(), CpuPolyphase(), DepthwisePhases())
