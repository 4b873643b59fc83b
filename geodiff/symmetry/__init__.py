"""A group's action on a model's points and conditions, and the ways to make a score respect it."""

from .actions import action_on, standardise, turning_vectors
from .frames import Frames, Hints, Turn
from .regulariser import Regulariser
from .ways import WAYS, Way

__all__ = [
    "WAYS",
    "Frames",
    "Hints",
    "Regulariser",
    "Turn",
    "Way",
    "action_on",
    "standardise",
    "turning_vectors",
]
