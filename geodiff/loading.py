"""`load`: a model from its file, built only from the classes listed here."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn

from . import fingerprint, storage
from .conditions import Classes, Condition, Image, Vector
from .groups import (
    SO2,
    SO3,
    Cyclic,
    Dihedral,
    Flip,
    Icosahedral,
    Octahedral,
    SymmetryGroup,
    Tetrahedral,
)
from .guard import Allowance, require_plausible
from .losses import (
    ConstrainedScoreMatching,
    DenoisingScoreMatching,
    DiceScoreMatching,
    ImplicitScoreMatching,
    Loss,
)
from .manifolds import (
    Annulus,
    Ball,
    Box,
    Domain,
    EmbeddedTorus,
    Euclidean,
    Mesh,
    PoincareBall,
    Polygon,
    Polytope,
    PositiveDefinite,
    Product,
    Rotations,
    Simplex,
    Sphere,
    Stiefel,
    Torus,
)
from .model import ScoreModel
from .nn import (
    Autoencoder,
    DiffusersDenoiser,
    Network,
    PathNetwork,
    PointNetwork,
    PretrainedAutoencoder,
    SmallAutoencoder,
    SteerableUNet,
    SteerableVectorNetwork,
    TemporalUNet,
    UNet,
    VectorNetwork,
)
from .planning import Planner, Robot, Scene, scene_files
from .sde import (
    Bridge,
    Brownian,
    Factorwise,
    Process,
    PulledWalk,
    RandomWalk,
    VarianceExploding,
    VariancePreserving,
)


def _by_name(*classes: type) -> dict[str, Callable[..., Any]]:
    return {kind.__name__: kind for kind in classes}


_BUILDERS: dict[str, dict[str, Callable[..., Any]]] = {
    "domain": _by_name(
        EmbeddedTorus, PoincareBall, PositiveDefinite, Rotations, Sphere, Stiefel, Torus
    )
    | _by_name(Annulus, Ball, Box, Mesh, Polygon, Polytope, Simplex)
    | {
        "Euclidean": lambda shape: Euclidean(*shape),
        "Product": lambda factors: Product(*(_build("domain", each, None) for each in factors)),
    },
    "sde": _by_name(
        Bridge, Brownian, Factorwise, PulledWalk, RandomWalk, VarianceExploding, VariancePreserving
    ),
    "network": _by_name(
        DiffusersDenoiser, PointNetwork, SteerableUNet, SteerableVectorNetwork, UNet, VectorNetwork
    )
    | _by_name(PathNetwork, TemporalUNet),
    "autoencoder": _by_name(PretrainedAutoencoder, SmallAutoencoder),
    "symmetry": _by_name(
        SymmetryGroup, Cyclic, Dihedral, Flip, Tetrahedral, Octahedral, Icosahedral, SO2, SO3
    ),
    "loss": _by_name(
        ConstrainedScoreMatching, DenoisingScoreMatching, DiceScoreMatching, ImplicitScoreMatching
    ),
    "condition": _by_name(Classes, Image, Vector),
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
    autoencoder: Autoencoder | None = None,
    robot: Robot | None = None,
    verify: bool = True,
) -> Any:
    """The `ScoreModel` or the `Planner` that its `save` wrote, on the CPU.

    A file holds no code. Pass each part that was your own, built as it was then; its weights
    are filled in from the file. One of another class, or that behaves differently from the saved
    one, is refused and left as it was; `verify=False` allows a change that you mean.
    """
    description, tensors = storage.read(path)
    described, values = description["parts"], sum(each.numel() for each in tensors.values())
    given = {
        "domain": domain,
        "sde": sde,
        "network": network,
        "symmetry": symmetry,
        "loss": loss,
        "condition": condition,
        "autoencoder": autoencoder,
    }
    try:
        require_plausible([described.get(role) for role in given], values)
        parts = {}
        for role, own in given.items():
            with Allowance(values) if role in ("network", "autoencoder") else nullcontext():
                parts[role] = _build(role, described.get(role), own)
            if verify and own is not None and type(own).__name__ != described[role]["type"]:
                raise ValueError(
                    f"its {role} is a {described[role]['type']}, not a {type(own).__name__}; if "
                    "you have only renamed the class, pass verify=False"
                )
        if network is None and isinstance(parts["network"], Network):
            parts["network"].stored = True
        planner = _planner(described.get("planner"), parts["network"], robot)
        model = planner.model if planner else ScoreModel(**parts, by=described.get("by"))
        with fingerprint.restoring(network, autoencoder):
            if tensors["_calibrated"].dtype == torch.float64:
                model.double()
            model.load_state_dict(tensors)
            if verify:
                fingerprint.require_same(model, described)
    except (
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
        ArithmeticError,
        AttributeError,
    ) as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    model.cpu().eval()  # a part that was passed in may have been elsewhere
    return planner or model


def _planner(description: Any, network: nn.Module, robot: Robot | None) -> Planner | None:
    if description is None:
        return None
    settings = description["settings"]
    scene = Scene(**scene_files.parse(settings["scene"], robot, None))
    return Planner(scene, method=settings["method"], network=network)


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
