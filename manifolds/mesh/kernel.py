"""A mesh's heat kernel: a spectral sum where enough modes are known, and a walk for draws."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..heat_kernel import HeatKernel
from ..spectrum import Spectrum
from .laplacian import most_eigenpairs

if TYPE_CHECKING:
    from .surface import Mesh

_SOUND = 8  # the sum holds where the last mode is down to exp(-8); short of that it goes negative
_VERTICES_A_MODE = 4  # a mesh with fewer cannot draw the mode
_QUICK_MODES, _MOST_MODES = 128, 1024
_FLOOR = 1e-6  # of the uniform density
_CHUNK = 4096


class SpectralKernel(HeatKernel):
    """The sum over modes of exp(-eigenvalue sigma^2 / 2) f(x) f(x0)."""

    exact = False

    def __init__(self, mesh: "Mesh") -> None:
        self.mesh = mesh
        vertices = len(mesh.faces.unique())
        self._most = min(
            most_eigenpairs(vertices), max(vertices // _VERTICES_A_MODE, 2), _MOST_MODES
        )

    @property
    def quick_above(self) -> float:
        return self._least_sigma(min(self._most, _QUICK_MODES)) if self._most >= 16 else math.inf

    def log_prob(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        return self._sum(x, x0, sigma, score=False)

    def score(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        return self._sum(x, x0, sigma, score=True)

    def mean(self, x: Tensor, sources: Tensor, sigma: float) -> Tensor:
        """The density at `x` of noise added to all the `sources`, at a cost of n + m, not n x m."""
        spectrum = self._sound_spectrum(sigma)
        total = sum(spectrum.eigenfunctions(each).sum(0) for each in sources.split(_CHUNK))
        decays = (-spectrum.eigenvalues * sigma**2 / 2).exp()
        weights = decays.to(x) * torch.as_tensor(total).to(x) / len(sources)
        rows = x.reshape(-1, 3).split(_CHUNK)
        return torch.cat([spectrum.eigenfunctions(each) @ weights for each in rows]).view(
            x.shape[:-1]
        )

    def sample(
        self, x0: Tensor, sigma: Tensor | float, *, generator: torch.Generator | None = None
    ) -> Tensor:
        x0, width = torch.broadcast_tensors(x0, self.per_point(sigma, x0))
        if not x0.numel():
            return x0
        steps = math.ceil(min((2 * float(width.max()) / self.mesh.feature_size) ** 2, 64))
        return self.mesh.walk(x0, width, max(steps, 1), generator=generator)

    def perturb(self, x0: Tensor, sigma: Tensor | float, noise: Tensor) -> tuple[Tensor, Tensor]:
        raise ValueError(
            "a draw on a mesh takes many steps, so one noise is too little; use sample"
        )

    def _sum(self, x: Tensor, x0: Tensor, sigma: Tensor | float, score: bool) -> Tensor:
        x, x0, widths = torch.broadcast_tensors(x, x0, self.per_point(sigma, x))
        if not x.numel():
            return x if score else x[..., 0]
        spectrum, results = self._sound_spectrum(float(widths.min())), []
        chunks = (each.reshape(-1, 3).split(_CHUNK) for each in (x, x0, widths))
        for at, source, width in zip(*chunks, strict=True):
            decays = (-spectrum.eigenvalues.to(x) * width[:, :1] ** 2 / 2).clamp(min=-60).exp()
            weights = decays * spectrum.eigenfunctions(source).to(x)
            height, slope = self.mesh.sum_of_modes(weights, at)
            height = height.clamp(min=_FLOOR / self.mesh.volume)
            results.append(slope / height[:, None] if score else height.log())
        return torch.cat(results).view(x.shape if score else x.shape[:-1])

    def _least_sigma(self, modes: int) -> float:
        top = float(self.mesh.spectrum(modes).eigenvalues[-1])
        return math.sqrt(2 * _SOUND / top) if top else math.inf

    def _sound_spectrum(self, sigma: float) -> Spectrum:
        modes = min(_QUICK_MODES, self._most)
        # By Weyl's law, about area x eigenvalue / (4 pi) modes lie below an eigenvalue.
        hopeless = self.mesh.volume * _SOUND / (2 * math.pi * sigma**2) > 2 * self._most
        while not hopeless and sigma < 0.9999 * self._least_sigma(modes):
            hopeless, modes = modes == self._most, min(2 * modes, self._most)
        if hopeless:
            raise ValueError(
                f"at sigma={sigma:.3g} the kernel of {self.mesh!r} needs more than its "
                f"{self._most} sound modes; sample works at any sigma, and a finer mesh has more"
            )
        return self.mesh.spectrum(modes)
