"""The parts of a model that the user has left out, chosen from the domain's layout."""

from typing import Any

from torch import nn

from .conditions import Condition, Image, Vector
from .extras import is_built_in
from .groups import ContinuousGroup, SymmetryGroup
from .manifolds import Domain, FreeVectors
from .manifolds.layout import is_image
from .nn import Network, PointNetwork, SteerableUNet, SteerableVectorNetwork, UNet, VectorNetwork
from .sde import Bridge, Brownian, Process, VarianceExploding
from .symmetry import WAYS, turning_vectors


def process_for(domain: Domain) -> Process:
    flat_image = is_image(domain.layout) and isinstance(domain.layout, FreeVectors)
    return VarianceExploding() if flat_image else Brownian()


def condition_for(
    domain: Domain, process: Process, group: SymmetryGroup | None, declared: Condition | None
) -> Condition | None:
    """The model's own copy of the condition. A bridge's has the data's shape and turns with it."""
    if not isinstance(process, Bridge):
        return declared and declared.on(domain)
    if is_image(domain.layout):
        condition = declared or Image()
        fits = isinstance(condition, Image)
    else:
        condition = declared or Vector(domain.dim, turns=group is not None)
        fits = isinstance(condition, Vector) and domain.shape == (condition.size,)
    if not fits:
        raise ValueError(
            f"a Bridge on {domain!r} needs a condition to start from: an Image for images, or a "
            "Vector of the same size for vectors"
        )
    if group is not None and (not condition.turns or group.centre):
        raise ValueError("a symmetric Bridge needs a condition that turns, about the origin")
    return condition.on(domain)


def way_for(
    domain: Domain,
    group: SymmetryGroup | None,
    condition: Condition | None,
    network: nn.Module | None,
    by: str | None,
) -> str | None:
    """The name of the way to symmetry. One that cannot give what it promises is refused."""
    if by is not None and by not in WAYS:
        raise ValueError(f"by must be one of {list(WAYS)}, got {by!r}")
    if group is None:
        if by is not None:
            raise ValueError(f"by={by!r} needs a group, such as symmetry=Cyclic(4)")
        return None
    continuous, pixels = isinstance(group, ContinuousGroup), is_image(domain.layout)
    # A U-Net turns an image that it is given, and nothing else.
    suits = not pixels or condition is None or condition.turns == isinstance(condition, Image)
    if network is None:
        able = suits and (pixels or continuous)
    else:
        able = suits and isinstance(network, Network) and network.respects(group)
    by = by or ("network" if able or (continuous and network is None) else "frames")
    if WAYS[by].averages and continuous:
        raise ValueError(
            f"{group!r} has too many elements to average over. Leave out network= and by=; or give "
            "by='network' if your own is equivariant, or by='augmentation'"
        )
    trusted = network is not None and not is_built_in(network)
    if WAYS[by].by_network and not (able or trusted) and not _wraps_own(network):
        raise ValueError(
            f"by={by!r} needs a network that is equivariant under {group!r} itself: one for images "
            "whose only turning condition is an image, or one for SO2 or SO3. by='frames' serves "
            "any finite group"
        )
    if by == "tied" and not pixels:
        raise ValueError(f"by='tied' ties the kernels of a U-Net, and {domain!r} holds no images")
    return by


def require_fits(network: nn.Module, domain: Domain, condition: Condition | None) -> None:
    """Refuse a network that was built for other data or another condition."""
    if isinstance(network, Network) and not network.stored:
        network.require_suits(domain, condition)
    if isinstance(network, UNet):
        own = {name: network.settings()[name] for name in _condition_settings(condition)}
        if own != _condition_settings(condition):
            raise ValueError(
                f"this model's UNet needs {_condition_settings(condition)}, but has {own}; "
                "give network= a dict of settings, and it is built to fit"
            )


def _condition_settings(condition: Condition | None) -> dict[str, int]:
    size, picture = condition.network_size if condition else 0, isinstance(condition, Image)
    return {"condition_size": size * (not picture), "condition_channels": size * picture}


def _wraps_own(network: nn.Module | None) -> bool:
    return isinstance(network, Network) and network.settings() is None


def network_for(
    domain: Domain,
    group: SymmetryGroup | None,
    by: str | None,
    condition: Condition | None,
    settings: dict[str, Any],
) -> Network:
    size = condition.network_size if condition else 0
    group = group if by is not None and WAYS[by].by_network else None
    if is_image(domain.layout):
        chosen: dict[str, Any] = {"group": group, "tied": by == "tied"}
        chosen |= _condition_settings(condition)
        if by == "tied":  # the least kernel in which a turn and a mirror differ
            chosen["kernel_size"] = 5
        if not isinstance(domain.layout, FreeVectors):  # reflected noise is far from Gaussian
            chosen["prediction"] = "noise"
        unet = SteerableUNet if by == "steerable" else UNet
        return unet.for_domain(domain, **(chosen | settings))
    if group is None:
        return PointNetwork.for_domain(domain, size, **settings)
    vectors, turns = turning_vectors(domain, group), bool(condition and condition.turns)
    if condition and turns and condition.size != vectors.shape[1]:
        raise ValueError(f"a condition that turns must have {vectors.shape[1]} coordinates")
    kind = SteerableVectorNetwork if by == "steerable" else VectorNetwork
    return kind.for_domain(
        domain, group, vectors, condition_size=size, condition_turns=turns, **settings
    )
