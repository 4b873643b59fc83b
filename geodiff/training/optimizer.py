"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradients."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_MOMENTUM, _VARIANCE_MEMORY, _COVARIANCE_MEMORY = 0.9, 0.99, 0.98
_REFRESH_EVERY, _EARLY_REFRESHES = 40, (2, 5, 10, 20)
_LARGEST_ROTATED_SIDE = 512
_EPSILON = 1e-12
_MATRIX_DECAY, _TENSOR_DECAY = 0.1, 0.3


class Soap:
    """The optimiser. Small matrices get SOAP, and all other parameters AdamW."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        matrices, others = defaultdict(list), defaultdict(list)
        for parameter in parameters:
            if parameter.ndim == 2 and max(parameter.shape) <= _LARGEST_ROTATED_SIDE:
                matrices[parameter.shape, parameter.dtype].append(parameter)
            else:
                others[_TENSOR_DECAY if parameter.ndim > 1 else 0.0].append(parameter)
        self.groups: list[_Rotated | _Plain] = [_Rotated(group) for group in matrices.values()]
        self.groups += [_Plain(group, decay) for decay, group in others.items()]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the gradients, and clear them."""
        for group in self.groups:
            gradients = [
                torch.zeros_like(p) if p.grad is None else p.grad for p in group.parameters
            ]
            group.step(gradients, learning_rate)
            for parameter in group.parameters:
                parameter.grad = None


class _Plain:
    def __init__(self, parameters: list[Tensor], decay: float) -> None:
        self.parameters, self.decay = parameters, decay
        self.means = [torch.zeros_like(p) for p in parameters]
        self.variances = [torch.zeros_like(p) for p in parameters]
        self.steps = [torch.zeros((), device=p.device) for p in parameters]

    def step(self, gradients: list[Tensor], learning_rate: float) -> None:
        # The functional form spares a short run the second that torch.optim's classes take to load.
        adamw(
            self.parameters,
            gradients,
            self.means,
            self.variances,
            [],
            self.steps,
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=_MOMENTUM,
            beta2=_VARIANCE_MEMORY,
            lr=learning_rate,
            weight_decay=self.decay,
            eps=_EPSILON,
        )


class _Rotated:
    """Matrices of one shape, updated as a stack."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters = parameters
        first = parameters[0]
        self.mean = first.new_zeros(len(parameters), *first.shape)
        self.variance = torch.zeros_like(self.mean)
        self.bases = [torch.eye(n).to(first).repeat(len(parameters), 1, 1) for n in first.shape]
        self.covariances = [torch.zeros_like(basis) for basis in self.bases]
        self.steps = 0

    def step(self, gradients: list[Tensor], learning_rate: float) -> None:
        self.steps += 1
        gradient = torch.stack(gradients)
        self.mean.lerp_(gradient, 1 - _MOMENTUM)
        self.covariances[0].baddbmm_(gradient, gradient.mT, beta=_COVARIANCE_MEMORY)
        self.covariances[1].baddbmm_(gradient.mT, gradient, beta=_COVARIANCE_MEMORY)
        if self.steps % _REFRESH_EVERY == 0 or self.steps in _EARLY_REFRESHES:
            self._refresh()
        left, right = self.bases
        self.variance.lerp_((left.mT @ gradient @ right).square_(), 1 - _VARIANCE_MEMORY)
        updates = (
            left @ (left.mT @ self.mean @ right / (self.variance.sqrt() + _EPSILON)) @ right.mT
        )
        unbias = (1 - _VARIANCE_MEMORY**self.steps) ** 0.5 / (1 - _MOMENTUM**self.steps)
        for parameter, update in zip(self.parameters, updates, strict=True):
            parameter.mul_(1 - learning_rate * _MATRIX_DECAY)
            parameter.add_(update, alpha=-learning_rate * unbias)

    def _refresh(self) -> None:
        old, self.bases = self.bases, [_eigenvectors(each) for each in self.covariances]
        left, right = ((a.mT @ b).square() for a, b in zip(old, self.bases, strict=True))
        self.variance = left.mT @ self.variance @ right


def _eigenvectors(covariance: Tensor) -> Tensor:
    # A run that has blown up is reported by the loop; it must not fail here first.
    scaled = (covariance / covariance.abs().amax((1, 2), keepdim=True)).nan_to_num(0, 0, 0)
    ridge = 1e-8 * torch.eye(covariance.shape[1], device=covariance.device)
    return torch.linalg.eigh(scaled.double() + ridge).eigenvectors.to(covariance.dtype)
