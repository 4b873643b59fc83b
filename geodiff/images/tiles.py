"""Sampling for conditions larger than the crops that a model was trained on."""

import math
from itertools import product
from typing import Any

import torch
from torch import Tensor

from ..conditions import Image
from ..groups import SymmetryGroup
from ..groups.action import turn_pixels
from ..manifolds import Euclidean, State
from ..model import ScoreModel
from ..nn import Network
from ..symmetry import Hints
from ..tensors import as_tensor, evaluating, per_row, take


class _Tiles(Network):
    """A model's output on overlapping tiles, blended. All the tiles share one noisy picture."""

    def __init__(self, model: ScoreModel, overlap: float) -> None:
        super().__init__()
        self.model, self.overlap = model, overlap
        self.self_conditioning = model.traits.self_conditioning

    @property
    def untrained(self) -> bool:
        return self.model.traits.untrained

    def forward(
        self, x: Tensor, sigma: Tensor, condition: Tensor, estimate: Tensor | None = None
    ) -> Tensor:
        model, (height, width) = self.model, self.model.sde.domain.shape[1:]
        corners = product(self._starts(x.shape[2], height), self._starts(x.shape[3], width))
        windows = [(..., slice(y, y + height), slice(z, z + width)) for y, z in corners]

        def cut(values: Tensor) -> Tensor:
            return torch.cat([values[window] for window in windows])

        noisy, features, t, known = cut(x), cut(condition), sigma.repeat(len(windows)), None
        if model.condition and model.condition.dropout:
            features, known = features[:, :-1], features[:, -1, 0, 0]
        guesses, outputs = None if estimate is None else cut(estimate), []
        for rows in model.chunks(len(noisy)):
            state = State(model.sde.place(noisy[rows], t[rows], features[rows]))
            hints = Hints(take(guesses, rows), take(known, rows))
            score = model.field(state, t[rows], features[rows], hints)
            outputs.append(score / per_row(model.sde.score_scale(t[rows]), score))
        # A tile counts for least at its edges, where it sees least.
        down, across = (
            ((torch.arange(n).to(x) + 0.5) / n * math.pi).sin() ** 2 for n in (height, width)
        )
        weight, total, cover = (
            down[:, None] * across,
            torch.zeros_like(x),
            torch.zeros_like(x[0, 0]),
        )
        for window, output in zip(windows, torch.cat(outputs).split(len(x)), strict=True):
            total[window] += weight * output
            cover[window] += weight
        return total / cover

    def _starts(self, whole: int, side: int) -> list[int]:
        count = 1 + math.ceil((whole - side) / max(1, int(side * (1 - self.overlap))))
        return torch.linspace(0, whole - side, count).round().long().tolist()


def translate(
    model: ScoreModel, sources: Any, n: int | None = None, *, overlap: float = 0.25, **options: Any
) -> Tensor:
    """`model.sample(n, condition=sources)`, for sources at least as large as the model's images.

    Args:
        overlap: The least share of a tile's side that it has in common with its neighbour.
        options: For `model.sample`.
    """
    if not isinstance(model.condition, Image):
        raise ValueError("translate needs a model whose condition is an Image, such as a Bridge")
    if not 0 <= overlap < 1:
        raise ValueError(f"overlap must lie from 0 to below 1, got {overlap!r}")
    model.sde.require_gaussian("translate")
    sources, (channels, *sides) = as_tensor(sources, "sources"), model.domain.shape
    if sources.ndim < 3 or sources.shape[-2] < sides[0] or sources.shape[-1] < sides[1]:
        raise ValueError(
            f"sources need shape (..., channels, height, width) with at least {sides[0]} x "
            f"{sides[1]} pixels, got {tuple(sources.shape)}"
        )
    (height, width), group = sources.shape[-2:], model.symmetry if model.way.exact else None
    if group is not None and height != width:
        swaps = group.swaps_axes
        if swaps.any() and height > width:  # lay it on its side, by an element of the group
            g = group.matrices[swaps][0]
            turned = translate(model, turn_pixels(sources, g), n, overlap=overlap, **options)
            return turn_pixels(turned, g.T)
        group = SymmetryGroup(group.matrices[~swaps])
    whole = ScoreModel(
        Euclidean(channels, height, width),
        sde=model.sde,
        network=_Tiles(model, overlap),
        symmetry=group,
        by="network" if group else None,
        condition=model.condition,
        autoencoder=model.latents.autoencoder if model.latents else None,
    ).to(model.device, next(model.sde.buffers()).dtype)
    if whole.latents:  # which were learned as a mean over the whole group
        whole.latents.group = model.symmetry
    # The units are the same for every pixel, so the first one's serve.
    own = {
        name: v[:, :1, :1] if name.startswith("units.") else v for name, v in model.named_buffers()
    }
    for name, buffer in whole.named_buffers():
        if name in own and buffer.is_floating_point():
            buffer.copy_(own[name])
    with evaluating(model):
        return whole.sample(n, condition=sources, **options)
