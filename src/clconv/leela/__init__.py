"""Runs the Go networks of Leela Zero and of the earlier Leela engine."""

from .features import encode
from .games import planes
from .network import Network

__all__ = ["Network", "encode", "planes"]
