"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradients."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_MOMENTUM, _VARIANCE_MEMORY, _COVARIANCE_MEMORY = 0.9, 0.99, 0.98
_REFRESH_EVERY, _EARLY_REFRESHES = 40, (2, 5, 10, 20)
_LARGEST_ROTATED_SIDE = 512
_EPSILON = 1e-12
_MATRIX_DECAY, _TENSOR_DECAY = 0.1, 0.3


class Soap:
    """The optimiser. Small matrices and kernels get SOAP, and all other parameters AdamW."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        matrices, others = defaultdict(list), defaultdict(list)
        for parameter in parameters:
            if parameter.ndim in (2, 4) and max(parameter.shape) <= _LARGEST_ROTATED_SIDE:
                matrices[parameter.shape, parameter.dtype].append(parameter)
            else:
                others[_TENSOR_DECAY if parameter.ndim > 1 else 0.0].append(parameter)
        self.groups: list[_Rotated | _Plain] = [_Rotated(group) for group in matrices.values()]
        self.groups += [_Plain(group, decay) for decay, group in others.items()]
        self.steps = 0

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the gradients, and clear them."""
        self.steps += 1
        for group in self.groups:
            gradients = [
                torch.zeros_like(p) if p.grad is None else p.grad for p in group.parameters
            ]
            group.step(gradients, learning_rate, self.steps)
            for parameter in group.parameters:
                parameter.grad = None

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps, "memory": [group.memory() for group in self.groups]}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for group, memory in zip(self.groups, state["memory"], strict=True):
            for own, saved in zip(group.memory(), memory, strict=True):
                own.copy_(torch.as_tensor(saved, dtype=own.dtype))


class _Plain:
    def __init__(self, parameters: list[Tensor], decay: float) -> None:
        self.parameters, self.decay = parameters, decay
        self.means = [torch.zeros_like(p) for p in parameters]
        self.variances = [torch.zeros_like(p) for p in parameters]
        self.steps = [torch.zeros((), device=p.device) for p in parameters]

    def memory(self) -> list[Tensor]:
        return [*self.means, *self.variances, *self.steps]

    def step(self, gradients: list[Tensor], learning_rate: float, steps: int) -> None:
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
    """Matrices or kernels of one shape, updated as a stack, with a basis for each of their axes.

    The gradient's mean and variance are kept in those bases.
    """

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters = parameters
        first = parameters[0]
        sides = [*first.shape[:2], *([first.shape[2:].numel()] * (first.shape[2:].numel() > 1))]
        self.mean = first.new_zeros(len(parameters), *sides)
        self.variance = torch.zeros_like(self.mean)
        self.bases = [torch.eye(n).to(first).repeat(len(parameters), 1, 1) for n in sides]
        self.covariances = [torch.zeros_like(basis) for basis in self.bases]

    def memory(self) -> list[Tensor]:
        return [self.mean, self.variance, *self.bases, *self.covariances]

    def step(self, gradients: list[Tensor], learning_rate: float, steps: int) -> None:
        gradient = torch.stack(gradients).reshape(self.mean.shape)
        for axis, covariance in enumerate(self.covariances, 1):
            rows = gradient.movedim(axis, 1).flatten(2)
            covariance.baddbmm_(rows, rows.mT, beta=_COVARIANCE_MEMORY)
        if steps % _REFRESH_EVERY == 0 or steps in _EARLY_REFRESHES:
            self._refresh()
        gradient = _rotate(gradient, self.bases)
        self.mean.lerp_(gradient, 1 - _MOMENTUM)
        self.variance.lerp_(gradient.square_(), 1 - _VARIANCE_MEMORY)
        updates = self.mean / self.variance.sqrt().add_(_EPSILON)
        updates = _rotate(updates, [basis.mT for basis in self.bases])
        unbias = (1 - _VARIANCE_MEMORY**steps) ** 0.5 / (1 - _MOMENTUM**steps)
        for parameter, update in zip(self.parameters, updates, strict=True):
            parameter.mul_(1 - learning_rate * _MATRIX_DECAY)
            parameter.add_(update.reshape(parameter.shape), alpha=-learning_rate * unbias)

    def _refresh(self) -> None:
        old, self.bases = self.bases, [_eigenvectors(each) for each in self.covariances]
        overlaps = [a.mT @ b for a, b in zip(old, self.bases, strict=True)]
        self.mean = _rotate(self.mean, overlaps)
        self.variance = _rotate(self.variance, [overlap.square() for overlap in overlaps])


def _rotate(stack: Tensor, bases: list[Tensor]) -> Tensor:
    """Each axis times its own matrix. Each in turn goes to the back, so they end in order."""
    for basis in bases:
        stack = (stack.flatten(2).mT @ basis).view(len(stack), *stack.shape[2:], -1)
    return stack


def _eigenvectors(covariance: Tensor) -> Tensor:
    # A run that has blown up is reported by the loop; it must not fail here first.
    scaled = (covariance / covariance.abs().amax((1, 2), keepdim=True)).nan_to_num(0, 0, 0)
    ridge = 1e-8 * torch.eye(covariance.shape[1], device=covariance.device)
    vectors = torch.linalg.eigh(scaled.double() + ridge).eigenvectors
    return vectors.to(covariance.dtype).contiguous()  # as they come back from a checkpoint
