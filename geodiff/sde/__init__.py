"""Forward processes: how data becomes noise."""

from .brownian import Brownian, VariancePreserving
from .custom import SDE
from .process import Field, Perturbed, Process

__all__ = ["SDE", "Brownian", "Field", "Perturbed", "Process", "VariancePreserving"]
