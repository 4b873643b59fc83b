"""The one training loop, and its parts."""

from .autoencoding import fit_autoencoder
from .checkpoint import Checkpoint
from .fitting import fit
from .history import DivergedError, History

__all__ = ["Checkpoint", "DivergedError", "History", "fit", "fit_autoencoder"]
