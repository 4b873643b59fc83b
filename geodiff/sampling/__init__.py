"""From a process and a field to samples and likelihoods."""

from .likelihood import log_likelihood
from .loop import Dynamics, Sampler, integrate
from .samplers import RK4, Euler, EulerMaruyama, Heun, Langevin, as_sampler

__all__ = [
    "RK4",
    "Dynamics",
    "Euler",
    "EulerMaruyama",
    "Heun",
    "Langevin",
    "Sampler",
    "as_sampler",
    "integrate",
    "log_likelihood",
]
