"""Whether a calibrated model can learn new data in the units and range of noise that it has."""

import torch
from torch import Tensor

from ..manifolds.layout import MOST_ANISOTROPY, Angles, FreeVectors, is_image, leaves, mask_of
from ..manifolds.torus import wrap
from ..model import ScoreModel
from ..nn import PointNetwork
from ..noise import Noise
from ..summary import neighbour_tree, without_outliers
from .rollback import Snapshot
from .rows import Rows

_PROBED, _NEIGHBOURS = 1000, 30
_FARTHEST_FREE, _FARTHEST_CURVED = 6, 30  # in standard deviations of the earlier data
_MOST_BLUR, _MOST_IMAGE_BLUR = 0.25, 0.5  # the least noise, over the data's width
_PROBING_NOISE = 5  # times the least noise
_PROBLEMS = (
    "lies far outside what the model was calibrated on, or is much wider",
    "is much narrower than what the model was calibrated on",
    "has clumps much tighter than any that the model was calibrated on",
)


@torch.no_grad()
def adapt_calibration(model: ScoreModel, rows: Rows) -> None:
    """Refuse data that a new calibration would serve far better, and centre the prior on others."""
    some = rows.points[Noise.seeded(0).permutation(len(rows))[:_PROBED]]
    misfits = _misfits(model, some)
    if (misfits > 1).any():
        # Some data suits no calibration, and the user may have chosen the range of noise.
        before = Snapshot(model)
        model.calibrate_rows(rows.points, rows.conditions)
        allowed = (2 * _misfits(model, some)).clamp(min=1)
        before.restore()
        for problem, bad in zip(_PROBLEMS, misfits > allowed, strict=True):
            if bad:
                raise ValueError(
                    f"this data {problem}, so fit could not follow it. If its units are right, "
                    "build a new model, or call model.calibrate(data) first, which gives up what "
                    "has been learned"
                )
    _centre_prior(model, some)


def _misfits(model: ScoreModel, points: Tensor) -> Tensor:
    """For each of the problems, a measure that passes 1 where samples begin to go wrong."""
    layout, x = model.sde.domain.layout, model.compress(points, None)[0]
    least, most = (sigma / model.units.unit for sigma in model.sigma_range)
    seen, free = model.sde.as_seen(model.encode(x)).flatten(1).cpu(), mask_of(layout, FreeVectors)
    # In float64, where far wider or narrower data neither overflows nor rounds to one value.
    seen = model.units.encode(x).flatten(1).cpu().where(free, seen)
    far = 0.0 if model.domain.compact else float(seen.abs().amax(1).median()) / most
    if is_image(layout):
        far = max(far, float(seen.square().mean().sqrt()) / _FARTHEST_FREE * bool(free.any()))
        return torch.tensor([far, least / _MOST_IMAGE_BLUR / seen.std(correction=0), 0])
    narrow = least / _MOST_BLUR / _narrowest(model, seen)
    return torch.tensor([max(far, _distance(model, seen)), narrow, _blurring(model, seen, least)])


def _offsets(model: ScoreModel, seen: Tensor, centre: Tensor) -> Tensor:
    return wrap(seen - centre).where(mask_of(model.sde.domain.layout, Angles), seen - centre)


def _distance(model: ScoreModel, seen: Tensor) -> float:
    """How far a tenth of the points lie from where the network has its features, over the limit."""
    network, layout = model.network, model.sde.domain.layout
    if not isinstance(network, PointNetwork):
        free = mask_of(layout, FreeVectors) & model.sde.standardises
        return float((seen * free).abs().quantile(0.9, 0).max()) / _FARTHEST_FREE
    limits = network.spreads.cpu().clone()
    for places, leaf in leaves(layout):
        widest = limits[places].max()
        if isinstance(leaf, FreeVectors):
            limits[places] = _FARTHEST_FREE * limits[places].clamp(min=widest / MOST_ANISOTROPY)
        else:
            limits[places] = _FARTHEST_CURVED * widest
    return float(
        (_offsets(model, seen, network.centre.cpu()).abs() / limits).quantile(0.9, 0).max()
    )


def _narrowest(model: ScoreModel, seen: Tensor) -> float:
    """The least robust standard deviation of a flat column or a curved factor, if not 0."""
    offsets = _offsets(model, seen, seen[0])
    each = (offsets.quantile(0.75, 0) - offsets.quantile(0.25, 0)) / 1.35
    widths = torch.cat(
        [
            each[places] if isinstance(leaf, FreeVectors) else each[places].amax(0, keepdim=True)
            for places, leaf in leaves(model.sde.domain.layout)
        ]
    )
    return float(widths.where(widths > 0, torch.inf).min())


def _blurring(model: ScoreModel, seen: Tensor, least: float) -> float:
    """1 if a little noise doubles the neighbourhoods of a twentieth of the points."""
    points = seen.unique(dim=0)
    if len(points) < 2 * _NEIGHBOURS:
        return 0.0
    noisy = points + _PROBING_NOISE * least * Noise.seeded(0).normal(*points.shape)
    trees = (neighbour_tree(each, model.sde.domain) for each in (points, noisy))
    sharp, blurred = (torch.from_numpy(tree.query(tree.data, [_NEIGHBOURS])[0]) for tree in trees)
    return float((blurred / sharp).quantile(0.95)) / 2


def _centre_prior(model: ScoreModel, points: Tensor) -> None:
    """Move the origin of flat coordinates to the data, and the network with it, so the score stays.

    From a prior that is off centre by d, samples are off by d / sigma_max of their own width.
    """
    network, units = model.network, model.units
    if model.condition or model.symmetry or not model.sde.standardises:
        return
    if isinstance(network, PointNetwork) and not model.latents:
        free = mask_of(model.domain.layout, FreeVectors).to(model.device)
        offset = without_outliers(units.encode(points)).flatten(1).mean(0) * free
        if offset.abs().max() > 1:
            units.shift += units.scale * offset.view_as(units.shift)
            network.centre -= offset
