"""Tangents and geodesics of a surface that is known only by its nearest-point projection."""

from collections.abc import Callable

import torch
from torch import Tensor

from .rows import laid_out_like

Project = Callable[[Tensor], Tensor]
ToTangent = Callable[[Tensor, Tensor], Tensor]

_MOST_TILT = 0.4  # tangent of the angle through which the velocity may turn in half a stride
_MOST_MISS = 0.08  # share of the velocity that may be found off the surface after a stride
_MOST_STRIDES = 10_000


def pull_back(function: Project, x: Tensor, along: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """`function(x)`, and the gradient in `x` of its product with `along`, in any grad mode.

    Both results are differentiable if an argument is.
    """
    tracked = torch.is_grad_enabled() and (
        x.requires_grad or (along is not None and along.requires_grad)
    )
    with torch.inference_mode(False), torch.enable_grad():
        x = x.clone() if tracked and x.requires_grad else x.detach().clone().requires_grad_()
        value = function(x)
        if not value.requires_grad:
            raise ValueError(
                f"{getattr(function, '__name__', function)} must be written with torch's "
                "operations, so that it has a gradient"
            )
        along = torch.ones_like(value) if along is None else along.clone()
        (gradient,) = torch.autograd.grad(value, x, along, create_graph=tracked)
    return (value if tracked else value.detach()), gradient


def trace(
    project: Project, to_tangent: ToTangent, longest: float, x: Tensor, *vectors: Tensor
) -> list[Tensor]:
    """The ends of the geodesics from the rows `x` along the first vector, and all carried there.

    Each row shortens its strides, from `longest`, until the surface turns little within one.
    """
    # With the rows last in memory, sums over a few coordinates vectorise.
    packed = torch.stack([each.movedim(0, -1) for each in (x, *vectors)])
    result, rows = packed.clone(), torch.arange(len(x), device=x.device)
    lost = ~(packed[0] + packed[1]).isfinite().flatten(0, -2).all(0)  # for the caller to report
    left, most = x.new_ones(len(x)), longest / _length(vectors[0].detach()).flatten()
    share = 1 / (1 / most.nan_to_num(1, 1)).ceil()
    for _ in range(_MOST_STRIDES):
        ahead, strain = _stride(project, to_tangent, share, *packed.movedim(-1, 1))
        taken = (strain <= 1) | lost
        packed = torch.where(taken, ahead, packed)
        left = left - taken * share
        share = (share * (0.85 / strain).nan_to_num(0.25).clamp(0.1, 2)).fmin(most).minimum(left)
        result[..., rows] = packed
        going = (left > 0).nonzero()[:, 0]
        if not len(going):
            return [laid_out_like(each, x) for each in result.movedim(-1, 1)]
        packed, rows, left, share = (each[..., going] for each in (packed, rows, left, share))
        lost, most = lost[going], most[going]
        if (share < 1e-9 * left).any():
            break
    raise ValueError(
        f"a geodesic is stuck at {packed[0, ..., (share / left).argmin()].tolist()}: the surface "
        "has an edge or a crease there, or project and to_tangent disagree (try "
        "geodiff.testing.check_domain)"
    )


def _stride(
    project: Project, to_tangent: ToTangent, share: Tensor, x: Tensor, *vectors: Tensor
) -> tuple[Tensor, Tensor]:
    """One reversible, second-order step, packed; and its length over the most that is allowed.

    Mirroring in the tangent space halfway along transports the vectors and keeps their lengths.
    """
    share = share.view(-1, *[1] * (x.ndim - 1))
    lengths = [_length(each) for each in vectors]
    v, speed = vectors[0], lengths[0]
    ahead = x + v * (share / 2)
    middle = project(ahead)
    flat = [to_tangent(middle, each) for each in vectors]
    mirrored = [2 * after - before for before, after in zip(vectors, flat, strict=True)]
    moving = speed > 1e-15  # below, lengths are their floor, and would give exp a wrong derivative
    tilt = _length(v - flat[0]) / _length(flat[0]) * moving
    # The chord spans an arc of 2 atan(tilt) radii, where 2 tilt were asked for.
    shortfall = tilt**2 / (3 + 1.8 * tilt**2)
    end = project(x + (flat[0] + mirrored[0] * shortfall) * share)
    landed = [to_tangent(end, each) for each in mirrored]

    with torch.no_grad():
        miss = _length(mirrored[0] - landed[0]) / speed
        leap = 2 * _length(middle - ahead) / ((share + 0.01) * speed + 1e-5 * _length(x))
        strain = (tilt.maximum(leap) / _MOST_TILT).maximum((miss / _MOST_MISS).sqrt())
    carried = (u * (length / _length(u)) for u, length in zip(landed, lengths, strict=True))
    packed = torch.stack([each.movedim(0, -1) for each in (end, *carried)])
    return packed, strain.where(moving, 0).flatten()


def _length(v: Tensor) -> Tensor:
    return ((v * v).sum(tuple(range(1, v.ndim)), keepdim=True) + 1e-36).sqrt()
