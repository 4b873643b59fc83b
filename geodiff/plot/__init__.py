"""Pictures of models and points. Each function returns a matplotlib `Figure`.

None touches pyplot. To show a picture in a window, or to place several, pass your own `ax`.
"""

from .export import write_ply
from .grids import images
from .motion import animate, paths, scene
from .pictures import density, ramachandran, samples, score_field, training_curve, values

__all__ = [
    "animate",
    "density",
    "images",
    "paths",
    "ramachandran",
    "samples",
    "scene",
    "score_field",
    "training_curve",
    "values",
    "write_ply",
]
