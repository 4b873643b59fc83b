"""The one training loop, and its parts."""

from .fitting import fit
from .history import DivergedError, History

__all__ = ["DivergedError", "History", "fit"]
