"""A path as a few numbers: its two ends, and coefficients that are diffused."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from .arithmetic import matmul

_RAMP = 0.1  # of the duration, spent in gathering speed, and again in losing it


def at_shares(paths: Tensor, shares: Tensor) -> Tensor:
    """The points (n, m, joints) at these shares (m,) or (n, m) of each path's length."""
    walked = torch.nn.functional.pad(paths.diff(dim=1).norm(dim=2).cumsum(1), (1, 0))
    wanted = shares.to(paths) * walked[:, -1:]
    after = torch.searchsorted(walked, wanted).clamp(1, paths.shape[1] - 1)
    first, last = (walked.gather(1, each) for each in (after - 1, after))
    ends = (paths.take_along_dim(each[..., None], 1) for each in (after - 1, after))
    return next(ends).lerp(next(ends), ((wanted - first) / (last - first)).nan_to_num(0)[..., None])


def hats(shares: Tensor, knots: int) -> Tensor:
    """The weights (shares, knots) that interpolate linearly between evenly spaced knots."""
    return (1 - (shares[:, None] * (knots - 1) - torch.arange(knots).to(shares)).abs()).relu()


def rest_to_rest(waypoints: int) -> Tensor:
    """The share of the way that is done, at even times."""
    time = torch.linspace(0, 1, waypoints, dtype=torch.float64)
    nearer = time.minimum(1 - time)
    done = torch.where(nearer < _RAMP, nearer**2 / (2 * _RAMP), nearer - _RAMP / 2) / (1 - _RAMP)
    return done.where(time < 0.5, 1 - done)


def velocities(paths: Tensor, duration: float) -> Tensor:
    """Central differences over even times, and rest at both ends."""
    inner = (paths[:, 2:] - paths[:, :-2]) * (paths.shape[1] - 1) / (2 * duration)
    return torch.nn.functional.pad(inner, (0, 0, 1, 1))


class Curves(ABC):
    """Each point of a path is a weighted sum of its start, its goal and `size` coefficients."""

    size: int

    @abstractmethod
    def weights(self, shares: Tensor) -> Tensor:
        """(shares, 2 + size), at these shares of the way."""

    @abstractmethod
    def encode(self, paths: Tensor) -> Tensor:
        """The coefficients (n, size, joints) of paths whose points are evenly spaced."""


class SineModes(Curves):
    """The straight line, plus sines that vanish at both ends."""

    size = 24

    def weights(self, shares: Tensor) -> Tensor:
        sines = (math.pi * shares[:, None] * torch.arange(1, self.size + 1).to(shares)).sin()
        return torch.cat([hats(shares, 2), math.sqrt(2) * sines], 1)

    def encode(self, paths: Tensor) -> Tensor:
        count = paths.shape[1]
        weights = self.weights(torch.linspace(0, 1, count, dtype=torch.float64)).to(paths)
        bends = paths - matmul(weights[:, :2], paths[:, [0, -1]])
        return matmul(weights[:, 2:].T, bends) / (count - 1)


class Knots(Curves):
    """Waypoints between the ends, joined by straight lines."""

    size = 30

    def weights(self, shares: Tensor) -> Tensor:
        return hats(shares, self.size + 2)[:, [0, -1, *range(1, self.size + 1)]]

    def encode(self, paths: Tensor) -> Tensor:
        return at_shares(paths, torch.linspace(0, 1, self.size + 2)[1:-1])
