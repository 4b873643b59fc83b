"""From a process and a field to samples and likelihoods."""

from .denoising import DDIM, DDPM, Hybrid, Multistep
from .guidance import Confine, Constraint, Cost, Course, Guidance, Steering
from .likelihood import log_likelihood
from .loop import Dynamics, Sampler, integrate
from .samplers import RK4, Adams, Euler, EulerMaruyama, Heun, Langevin, as_sampler
from .starts import guided_start

__all__ = [
    "DDIM",
    "DDPM",
    "RK4",
    "Adams",
    "Confine",
    "Constraint",
    "Cost",
    "Course",
    "Dynamics",
    "Euler",
    "EulerMaruyama",
    "Guidance",
    "Heun",
    "Hybrid",
    "Langevin",
    "Multistep",
    "Sampler",
    "Steering",
    "as_sampler",
    "guided_start",
    "integrate",
    "log_likelihood",
]
