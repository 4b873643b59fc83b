"""The action that a group has on a domain."""

import math
from itertools import accumulate

import torch
from torch import Tensor

from ..groups import Action, CoordinateAction, FlatAction, PixelAction, SymmetryGroup
from ..manifolds import Domain, Matrices, Product, Vectors
from ..manifolds.layout import is_image
from ..noise import Noise
from ..units import Units


def standardise(domain: Domain, group: SymmetryGroup | None, movable: bool) -> tuple[Domain, Units]:
    """The domain that a model diffuses in, which the group turns about 0; and the way there."""
    shift, scale = domain.standard_units() if movable else Domain.standard_units(domain)
    centre = torch.tensor((group and group.centre) or 0.0, dtype=torch.float64)
    if centre.shape not in ((), domain.shape[-1:]):
        raise ValueError(f"the centre {centre.tolist()} is not a point of {domain!r}")
    if group is not None:
        action, probe = (
            action_on(domain, group),
            2 + Noise.seeded(0).uniform(*domain.shape).double(),
        )
        along = action.orbit(shift - centre).mean(0)  # the part that the group leaves alone
        shift = centre + along * (along.abs() > 1e-12 * (shift - centre).abs().max())
        scale = scale.where((action.orbit(probe) - probe).abs().amax(0) < 1e-9, 1)
    inner: Domain | None = domain
    if shift.any() or (scale < 1).any():
        inner = domain.in_units(shift, scale) if movable else None
    if inner is None:
        raise ValueError(
            f"a centre off the origin needs flat space, a region of it or a mesh, and a built-in "
            f"process; this model is on {domain!r}"
        )
    return inner, Units(domain.layout, shift, scale, centre)


def action_on(domain: Domain, group: SymmetryGroup) -> Action:
    """The action that the domain's layout and the group's `side` and `factor` call for."""
    if isinstance(domain, Product):
        turned = group.factor
        if turned is None or not {*turned} <= {*range(len(domain.factors))}:
            raise ValueError(
                f"say which factors of {domain!r} turn, counting from 0, as Cyclic(4, factor=[0])"
            )
        blocks = [
            _flat_matrices(factor, group) if place in turned else torch.eye(size).double()[None]
            for place, (factor, size) in enumerate(zip(domain.factors, domain.sizes, strict=True))
        ]
        each = zip(*(block.expand(len(group.matrices), -1, -1) for block in blocks), strict=True)
        return FlatAction(torch.stack([torch.block_diag(*own) for own in each]), domain.shape)
    if group.factor is not None:
        raise ValueError(f"factor= is for a Product, and {domain!r} is not one")
    if isinstance(domain.layout, Matrices):
        return FlatAction(_flat_matrices(domain, group), domain.shape)
    if group.side is not None:
        raise ValueError(f"side= is for a domain of matrices, and {domain!r} is not one")
    if is_image(domain.layout):
        return PixelAction(group, *domain.shape[1:])
    return _on_coordinates(domain, group)


def _on_coordinates(domain: Domain, group: SymmetryGroup) -> CoordinateAction:
    if not isinstance(domain.layout, Vectors) or len(domain.shape) > 2:
        raise ValueError(
            f"{group!r} turns Cartesian coordinates, and has no plain action on {domain!r}"
        )
    return CoordinateAction(group, domain.shape[-1])


def _flat_matrices(domain: Domain, group: SymmetryGroup) -> Tensor:
    size = math.prod(domain.shape)
    axes = torch.eye(size, dtype=torch.float64).view(size, *domain.shape)
    if not isinstance(domain.layout, Matrices):
        return _on_coordinates(domain, group).orbit(axes).flatten(2).mT
    side = group.side or domain.layout.side
    if side is None:
        raise ValueError(
            f"say how {group!r} acts on {domain!r}: side='left' turns the world (g x), "
            "and side='right' turns the body (x g^T)"
        )
    images = axes[None]
    if side != "right":
        images = CoordinateAction(group, domain.shape[0]).matrices[:, None] @ images
    if side != "left":
        images = images @ CoordinateAction(group, domain.shape[1]).matrices[:, None].mT
    return images.flatten(2).mT


def turning_vectors(domain: Domain, group: SymmetryGroup) -> Tensor:
    """The places, in a flattened point, of each vector that the group turns: (vectors, size)."""
    if isinstance(domain, Product):
        starts = [0, *accumulate(domain.sizes)]
        found = [starts[f] + turning_vectors(domain.factors[f], group) for f in group.factor or ()]
        if len({each.shape[1] for each in found}) > 1:
            raise ValueError(f"the factors of {domain!r} that turn differ in their vectors' size")
        return torch.cat(found)
    places = torch.arange(math.prod(domain.shape)).view(-1, domain.shape[-1])
    side = (group.side or domain.layout.side) if isinstance(domain.layout, Matrices) else "right"
    if side == "both":
        raise ValueError(
            f"no network here is equivariant under {group!r} on both sides of a matrix; "
            "give by='augmentation'"
        )
    return places if side == "right" else places.T
