"""Networks for paths of shape (size, joints), whose condition is their start and their goal."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import silu

from ..manifolds.checks import require_count
from ..summary import Summary
from ..tensors import full_precision
from .denoiser import Denoiser
from .layers import NOISE_WAVES, drawn, linear, noise_waves
from .network import Network

_PLACE_WAVES = 16
_PROBE_WAVES, _PROBE_FEATURES, _FINEST_PROBE_WAVE = 32, 16, 30.0


class PathNetwork(Network):
    """A residual network on a path's modes, each scaled by its own variance.

    Untrained, it is the denoiser of the best Gaussian law for each mode. It also reads one learned
    map of the scene at `probes` points along that Gaussian estimate. Without such a map, each
    obstacle would have to be learned anew for every start and goal.
    """

    variances: Tensor
    frequencies: Tensor
    placement: Tensor

    def __init__(
        self, size: int, joints: int, *, width: int = 128, depth: int = 3, probes: int = 20
    ) -> None:
        super().__init__()
        counts = {"size": size, "joints": joints, "width": width, "depth": depth, "probes": probes}
        self._settings = {name: require_count(name, value) for name, value in counts.items()}
        generator, self.probes = torch.Generator().manual_seed(0), probes
        directions = functional.normalize(
            torch.randn(joints, _PROBE_WAVES, generator=generator), dim=0
        )
        finest = _FINEST_PROBE_WAVE * (2 / max(joints, 2))
        self.register_buffer("frequencies", directions * torch.linspace(2, finest, _PROBE_WAVES))
        self.register_buffer("variances", torch.ones(size, joints))
        self.register_buffer("placement", torch.zeros(1 + (2 + size) * joints, probes * joints))
        context = 2 * NOISE_WAVES + 2 * joints
        self.map = linear(2 * _PROBE_WAVES, 2 * _PROBE_FEATURES, generator)
        self.entry = linear(size * joints + context + probes * _PROBE_FEATURES, width, generator)
        self.modulation = linear(context, width, None)
        self.layers = nn.ModuleList(linear(width, width, generator) for _ in range(depth))
        self.back = linear(width, probes * _PROBE_FEATURES, generator)
        self.exit = linear(width + probes * _PROBE_FEATURES, size * joints, None)

    @property
    def data_variance(self) -> Tensor:
        return self.variances

    def calibrate(self, summary: Summary, sigma_min: float) -> None:
        self.variances.copy_(summary.points.square().mean(0).clamp(min=sigma_min**2))

    def place(self, points: Callable[[Tensor, Tensor], Tensor]) -> None:
        """Take the affine function from modes and ends to the probes, which lie from -1 to 1."""
        axes = torch.eye(len(self.placement)).to(self.placement)[:, 1:]
        ends, modes = axes.tensor_split([2 * self.variances.shape[1]], 1)
        images = points(modes.view(-1, *self.variances.shape), ends).flatten(1)
        self.placement.copy_(torch.cat([images[:1], images[1:] - images[0]]))

    def forward(self, x: Tensor, sigma: Tensor, ends: Tensor) -> Tensor:
        noise = sigma[:, None, None]
        shrink = (self.variances + noise**2).rsqrt()
        standard = shrink * x
        with full_precision(x):  # a phase needs all of its digits
            guess = torch.cat([ends, (self.variances * shrink * standard).flatten(1)], 1)
            points = torch.addmm(self.placement[0], guess, self.placement[1:])
            phases = points.view(len(x), self.probes, -1) @ self.frequencies
        seen, pushes = self.map(torch.cat([phases.sin(), phases.cos()], 2)).chunk(2, 2)
        context = torch.cat([noise_waves(sigma).T, ends], 1)
        hidden = self.entry(torch.cat([standard.flatten(1), context, silu(seen).flatten(1)], 1))
        gain = 1 + self.modulation(context)
        for layer in self.layers:
            hidden = hidden + layer(silu(hidden * gain))
        hidden = silu(hidden)
        output = self.exit(torch.cat([hidden, self.back(hidden) * pushes.flatten(1)], 1)).view_as(x)
        return shrink * (self.variances.sqrt() * output - noise * standard)

    def emphasis(self, sigma: Tensor) -> Tensor:
        return 1 / (self.variances / (self.variances + sigma[:, None, None] ** 2)).mean((1, 2))

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)


class TemporalUNet(Denoiser):
    """Janner et al. (2022): a U-Net of convolutions along a path's waypoints, of any number.

    Each waypoint also brings waves of its position, by which obstacles can be learned.
    """

    frequencies: Tensor
    learning_rate = 0.004

    def __init__(self, size: int, joints: int, *, widths: tuple[int, ...] = (32, 48, 64)) -> None:
        super().__init__("karras", self_conditioning=False)
        widths = tuple(require_count("each width", width) for width in widths)
        self._settings = {"size": size, "joints": require_count("joints", joints), "widths": widths}
        generator, context = torch.Generator().manual_seed(0), 2 * widths[0]
        waves = 3 * torch.randn(joints, _PLACE_WAVES, generator=generator)
        self.register_buffer("frequencies", waves)
        self.embedding = linear(2 * NOISE_WAVES + 2 * joints, context, generator)
        self.entry = linear(joints + 2 * _PLACE_WAVES + 1, widths[0], generator)
        steps = list(zip((widths[0], *widths), widths, strict=False))
        self.down = nn.ModuleList(_Block(a, b, context, generator) for a, b in steps)
        self.up = nn.ModuleList(_Block(a + b, a, context, generator) for a, b in steps[:0:-1])
        self.exit = linear(widths[0], joints, None)

    def predict(
        self, x: Tensor, sigma: Tensor, condition: Tensor | None, estimate: Tensor | None
    ) -> Tensor:
        assert condition is not None
        context = silu(self.embedding(torch.cat([noise_waves(sigma).T, condition], 1)))
        start, goal = condition[:, None].chunk(2, 2)
        x = torch.cat([start, x, goal], 1)
        phases = x @ self.frequencies
        time = torch.linspace(-1, 1, x.shape[1], dtype=x.dtype, device=x.device)
        time = time[:, None].expand(len(x), -1, 1)
        hidden = self.entry(torch.cat([x, phases.sin(), phases.cos(), time], 2)).mT[:, :, None]
        skips: list[Tensor] = []
        for block in self.down:
            hidden = functional.avg_pool2d(hidden, (1, 2), ceil_mode=True) if skips else hidden
            skips.append(hidden := block(hidden, context))
        for block, skip in zip(self.up, skips[-2::-1], strict=True):
            wider = functional.interpolate(hidden, skip.shape[2:])
            hidden = block(torch.cat([wider, skip], 1), context)
        return self.exit(silu(hidden[:, :, 0, 1:-1].mT))

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)


class _Block(nn.Module):
    """Two convolutions on (rows, channels, 1, waypoints), which the optimiser takes as kernels."""

    def __init__(self, inputs: int, outputs: int, context: int, generator: torch.Generator) -> None:
        super().__init__()
        self.skip = drawn((outputs, inputs, 1, 1), inputs, generator)
        self.first = drawn((outputs, inputs, 1, 5), 5 * inputs, generator)
        self.second = drawn((outputs, outputs, 1, 5), 5 * outputs, generator)
        self.modulation = linear(context, 2 * outputs, None)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        gain, shift = self.modulation(context)[..., None, None].chunk(2, 1)
        hidden = functional.conv2d(silu(x), self.first, padding=(0, 2)) * (1 + gain) + shift
        hidden = functional.conv2d(silu(hidden), self.second, padding=(0, 2))
        return functional.conv2d(x, self.skip) + hidden
