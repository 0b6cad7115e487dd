"""A policy on one computer, for a robot on another. Using it needs websockets and msgpack."""

from .client import RemotePolicy
from .server import PolicyServer

__all__ = ["PolicyServer", "RemotePolicy"]
