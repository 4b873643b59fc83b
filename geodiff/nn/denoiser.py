"""Networks that predict the noise, the data or a blend of the two, turned into scores."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from ..summary import Summary
from ..tensors import per_row
from .network import Network

PREDICTIONS = ("karras", "noise", "data", "velocity", "score")


class Denoiser(Network, ABC):
    """Scales the input to unit variance, and reads the output as `prediction` says.

    For x = data + sigma noise, with data of spread d, and a = 1 / sqrt(d^2 + sigma^2), the input
    is a x. The output stands for "noise"; "data" / d; "velocity", a (d noise - sigma data / d);
    "karras", the opposite of that; or "score", that of a x. The loss is the plain error of that
    output, except that a score's is weighted like the noise's.

    Only "karras" takes d, and a centre, from the data. For the others they are 1 and 0.
    """

    spread: Tensor

    def __init__(self, prediction: str, self_conditioning: bool) -> None:
        super().__init__()
        if prediction not in PREDICTIONS:
            raise ValueError(f"prediction must be one of {PREDICTIONS}, got {prediction!r}")
        self.prediction, self.self_conditioning = prediction, self_conditioning
        self.register_buffer("spread", torch.ones(()))

    @abstractmethod
    def predict(
        self, x: Tensor, sigma: Tensor, condition: Tensor | None, estimate: Tensor | None
    ) -> Tensor:
        """The raw output, for an input and an estimate that have been scaled."""

    def centre(self, condition: Tensor | None) -> Tensor | float:
        """A guess at the data, about which it has the spread d."""
        return 0.0

    def calibrate(self, summary: Summary, sigma_min: float) -> None:
        if self.prediction == "karras":
            features = None if summary.features is None else summary.features.to(self.spread)
            offsets = summary.points.to(self.spread) - self.centre(features)
            self.spread.copy_(offsets.square().mean().sqrt().clamp(min=1e-3 * summary.spread))

    def emphasis(self, sigma: Tensor) -> Tensor | float:
        return 1.0 if self.prediction == "score" else self._factors(sigma)[2] ** -2

    def forward(
        self,
        x: Tensor,
        sigma: Tensor,
        condition: Tensor | None = None,
        estimate: Tensor | None = None,
    ) -> Tensor:
        shrink, skip, scale = (per_row(each, x) for each in self._factors(sigma))
        centre = self.centre(condition)
        if estimate is not None:
            # A row of zeros stands for no estimate, and stays so.
            given = per_row(estimate.flatten(1).any(1), x)
            estimate = (estimate - centre) / self.spread * given
        elif self.self_conditioning:
            estimate = torch.zeros_like(x)
        x = x - centre
        return skip * x + scale * self.predict(shrink * x, sigma, condition, estimate)

    def _factors(self, sigma: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The input's; and in sigma x score, those of x and of the raw output."""
        a, zero = (self.spread**2 + sigma**2).rsqrt(), torch.zeros_like(sigma)
        if self.prediction in ("noise", "score"):
            return a, zero, zero - 1 if self.prediction == "noise" else a * sigma
        if self.prediction == "data":
            return a, -1 / sigma, 1 / sigma
        return a, -sigma * a**2, self.spread * (a if self.prediction == "karras" else -a)


class Preconditioned(Denoiser):
    """Your own `network`, as a `Denoiser`.

    It is called as `network(x, sigma)`, then with any condition, then with any `estimate=`.
    """

    def __init__(
        self, network: nn.Module, prediction: str = "karras", *, self_conditioning: bool = False
    ) -> None:
        super().__init__(prediction, self_conditioning)
        self.network = network

    def predict(
        self, x: Tensor, sigma: Tensor, condition: Tensor | None, estimate: Tensor | None
    ) -> Tensor:
        given = () if condition is None else (condition,)
        return self.network(
            x, sigma, *given, **({} if estimate is None else {"estimate": estimate})
        )
