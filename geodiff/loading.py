"""`load`: a model from its file, built only from the classes listed here."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from . import storage
from .conditions import Classes, Condition, Vector
from .groups import Cyclic, Dihedral, SymmetryGroup
from .losses import DenoisingScoreMatching, Loss
from .manifolds import Domain, Euclidean, Sphere, Torus
from .model import ScoreModel
from .nn import PointNetwork
from .sde import Brownian, Process, VariancePreserving

_BUILDERS: dict[str, dict[str, Callable[..., Any]]] = {
    "domain": {"Euclidean": lambda shape: Euclidean(*shape), "Sphere": Sphere, "Torus": Torus},
    "sde": {"Brownian": Brownian, "VariancePreserving": VariancePreserving},
    "network": {"PointNetwork": PointNetwork},
    "symmetry": {"SymmetryGroup": SymmetryGroup, "Cyclic": Cyclic, "Dihedral": Dihedral},
    "loss": {"DenoisingScoreMatching": DenoisingScoreMatching},
    "condition": {"Classes": Classes, "Vector": Vector},
}


def load(
    path: storage.PathLike,
    *,
    domain: Domain | None = None,
    sde: Process | None = None,
    network: nn.Module | None = None,
    symmetry: SymmetryGroup | None = None,
    loss: Loss | None = None,
    condition: Condition | None = None,
) -> ScoreModel:
    """The model that `model.save` wrote, on the CPU.

    A file holds no code. Pass each part that was your own, built as it was then; its weights
    are filled in from the file.
    """
    described, tensors = storage.read(path)
    given = {
        "domain": domain,
        "sde": sde,
        "network": network,
        "symmetry": symmetry,
        "loss": loss,
        "condition": condition,
    }
    try:
        model = ScoreModel(**{role: _build(role, described[role], given[role]) for role in given})
        if tensors["_calibrated"].dtype == torch.float64:
            model.double()
        model.load_state_dict(tensors)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    return model.eval()


def _build(role: str, description: dict[str, Any] | None, given: Any) -> Any:
    if description is None or "settings" in description:
        if given is not None:
            raise ValueError(f"the file says what its {role} is, so leave out {role}=")
        if description is None:
            return None
        if description["type"] not in _BUILDERS[role]:
            raise ValueError(f"this geodiff has no {role} called {description['type']!r}")
        return _BUILDERS[role][description["type"]](**description["settings"])
    if given is None:
        raise ValueError(
            f"its {role} is your own {description['type']}, and files hold no code; "
            f"pass one with load(path, {role}=...)"
        )
    return given
