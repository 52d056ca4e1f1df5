from typing import NamedTuple
class Demand(NamedTuple):
    x: float = 0
def seconds(name, demand, device): return 1.0
def streaming_seconds(nbytes, launches, device): return nbytes/device.memory_rate+launches*3e-6
