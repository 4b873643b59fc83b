"""Networks. Any module that maps (x, sigma) or (x, sigma, condition) to sigma x score will do."""

from .point_network import PointNetwork

__all__ = ["PointNetwork"]
