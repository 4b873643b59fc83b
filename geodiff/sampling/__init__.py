"""From a process and a field to samples and likelihoods."""

from .denoising import DDIM, DDPM, Hybrid, Multistep
from .guidance import Confine, Course, Guidance, Steering
from .heuristics import Descent, Projection
from .likelihood import Estimate, LikelihoodNoiseWarning, estimate_log_likelihood, log_likelihood
from .loop import Dynamics, Sampler, integrate
from .moments import ApproximateGuidanceWarning
from .observed import Observed
from .potentials import Constraint, Cost
from .samplers import RK4, Adams, Euler, EulerMaruyama, Heun, Langevin, StochasticAdams, as_sampler
from .starts import guided_start
from .tilted import EffectiveSizeWarning

__all__ = [
    "DDIM",
    "DDPM",
    "RK4",
    "Adams",
    "ApproximateGuidanceWarning",
    "Confine",
    "Constraint",
    "Cost",
    "Course",
    "Descent",
    "Dynamics",
    "EffectiveSizeWarning",
    "Estimate",
    "Euler",
    "EulerMaruyama",
    "Guidance",
    "Heun",
    "Hybrid",
    "Langevin",
    "LikelihoodNoiseWarning",
    "Multistep",
    "Observed",
    "Projection",
    "Sampler",
    "Steering",
    "StochasticAdams",
    "as_sampler",
    "estimate_log_likelihood",
    "guided_start",
    "integrate",
    "log_likelihood",
]
