"""Parts written as a user would write them, each leaning on one more piece of the interfaces."""

import math

import torch

import geodiff as gd
from geodiff.manifolds import Moved, State
from geodiff.sde import Perturbed, Process


def _drawn_by(generator):
    return {"generator": generator, "device": generator.device if generator else None}


class StretchedCircle(gd.Domain):
    """The unit circle's coordinates, with a metric in which arc length is a + 0.5 sin(a)."""

    def __init__(self):
        super().__init__((2,), 1, 2 * math.pi)

    @staticmethod
    def arc(x):
        angle = torch.atan2(x[..., 1], x[..., 0])
        return (angle + 0.5 * angle.sin())[..., None]

    @staticmethod
    def at_arc(arc):
        angle = arc
        for _ in range(8):
            angle = angle - (angle + 0.5 * angle.sin() - arc) / (1 + 0.5 * angle.cos())
        return torch.cat([angle.cos(), angle.sin()], -1)

    def stretch(self, x):
        return 1 + 0.5 * self.project(x)[..., :1]

    def unit_tangent(self, x):
        return torch.stack([-x[..., 1], x[..., 0]], -1) / self.stretch(x)

    def project(self, x):
        return x / x.norm(dim=-1, keepdim=True)

    def to_tangent(self, x, v):
        return v - (x * v).sum(-1, keepdim=True) * x

    def inner(self, x, u, v=None, *, keepdim=False):
        return super().inner(x, u * self.stretch(x) ** 2, u if v is None else v, keepdim=keepdim)

    def raise_gradient(self, x, gradient):
        return self.to_tangent(x, gradient) / self.stretch(x) ** 2

    def random_tangent(self, state, noise):
        return self.to_tangent(state.x, noise) / self.stretch(state.x)

    def log_volume_element(self, x):
        return self.stretch(x).log()[..., 0]

    def move(self, state, v, *carried):
        x = state.x
        speeds = [self.inner(x, u, self.unit_tangent(x), keepdim=True) for u in (v, *carried)]
        end = self.at_arc(self.arc(x) + speeds[0])
        velocity, *rest = (speed * self.unit_tangent(end) for speed in speeds)
        return Moved(State(end), velocity, tuple(rest))

    def sample_uniform(self, n, *, generator=None):
        return self.at_arc(2 * math.pi * torch.rand(n, 1, **_drawn_by(generator)))


class TwoChartCircle(gd.Domain):
    """The unit circle, with angles measured from (1, 0) or from (-1, 0) as the chart says."""

    def __init__(self):
        super().__init__((2,), 1, 2 * math.pi)

    def locate(self, x):
        return State(x, torch.where(x[..., 0] < 0, -1, 1))

    def project(self, x):
        return x / x.norm(dim=-1, keepdim=True)

    def to_tangent(self, x, v):
        return v - (x * v).sum(-1, keepdim=True) * x

    def move(self, state, v, *carried):
        x, side = state
        angle = torch.atan(x[..., 1] / x[..., 0])  # wrong by pi if the chart has been lost
        speeds = [x[..., 0] * u[..., 1] - x[..., 1] * u[..., 0] for u in (v, *carried)]
        angle = angle + speeds[0]
        end = side[..., None] * torch.stack([angle.cos(), angle.sin()], -1)
        along = torch.stack([-end[..., 1], end[..., 0]], -1)
        velocity, *rest = (speed[..., None] * along for speed in speeds)
        return Moved(State(end, torch.where(angle.cos() < 0, -side, side)), velocity, tuple(rest))

    def sample_uniform(self, n, *, generator=None):
        return self.project(torch.randn(n, 2, **_drawn_by(generator)))


class Interval(gd.Domain):
    """[0, 1] with mirrors at both ends."""

    def __init__(self):
        super().__init__((1,), 1, 1.0, length_scale=1 / math.pi)

    def project(self, x):
        return x.clamp(0, 1)

    def to_tangent(self, x, v):
        return v

    def correct_score(self, state, v, sigma):
        to_wall = torch.minimum(state.x, 1 - state.x)
        return v * (1 - (1 - to_wall / (2 * sigma[:, None]).clamp(max=0.3)).clamp(min=0) ** 2)

    def move(self, state, v, *carried):
        unfolded = (state.x + v) % 2
        flip = torch.where(unfolded > 1, -1, 1)
        return Moved(State(1 - (1 - unfolded).abs()), flip * v, tuple(flip * u for u in carried))

    def sample_uniform(self, n, *, generator=None):
        return torch.rand(n, 1, **_drawn_by(generator))


class GaussianBridge(Process):
    """Brownian motion pinned to the condition at time 1."""

    standardises = False

    def time(self, progress):
        return 1e-3 + 0.998 * (progress * math.pi / 2).sin() ** 2

    def sigma(self, t):
        return (t / (1 - t)).sqrt()

    def signal(self, t):
        return 1 - t

    def diffusion(self, t):
        return torch.ones_like(t)

    def drift(self, state, t, condition):
        return (condition - state.x) / (1 - t[:, None])

    def network_input(self, x, t, condition):
        return super().network_input(x - t[:, None] * condition, t, condition)

    def perturb(self, x0, t, noise, condition, blur):
        t, draws = t[:, None], noise.normal(*x0.shape)
        std = (t * (1 - t) + ((1 - t) * blur[:, None]) ** 2).sqrt()
        x = (1 - t) * x0 + t * condition + std * draws
        return Perturbed(State(x), -draws / std, (t * (1 - t))[:, 0])

    def sample_prior(self, n, noise, condition):
        return condition + 1e-3**0.5 * noise.normal(*condition.shape)


class OwnSphere(gd.Domain):
    def __init__(self):
        super().__init__(shape=(3,), dim=2)

    def project(self, x):
        return x / x.norm(dim=-1, keepdim=True)


L_ROOM = [[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]]


def circle(radius, n):
    angles = torch.arange(n).double() * 2 * math.pi / n
    return radius * torch.stack([angles.cos(), angles.sin()], 1)


def peanut(x):
    """Two unequal lobes, with a waist of negative curvature between them."""
    along = x[..., 0]
    return x[..., 1:].square().sum(-1) - (1 - along**2) * (0.15 + 0.1 * along + along**2)
