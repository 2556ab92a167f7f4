"""The parts of a network that run in Python: nodes, processes and users' operators."""

from nengo_dl.hosts.hosts import Hosts

__all__ = ["Hosts"]
