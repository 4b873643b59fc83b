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
        self.rotated = [_Rotated(group) for group in matrices.values()]
        self.plain = [_Plain(group, decay) for decay, group in others.items()]
        self.steps = 0

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the gradients, and clear them."""
        self.steps += 1
        for plain in self.plain:
            plain.step(learning_rate)
        if not self.rotated:
            return
        gradients = [group.rotated_gradient(self.steps) for group in self.rotated]
        # A move toward where Adam's step and the decay would balance applies both at once.
        goals = [torch.zeros_like(gradient) for gradient in gradients]
        _adamw(
            goals,
            gradients,
            [group.mean for group in self.rotated],
            [group.variance for group in self.rotated],
            [goal.new_full((), self.steps - 1, dtype=torch.float32) for goal in goals],
            1 / _MATRIX_DECAY,
        )
        for group, goal in zip(self.rotated, goals, strict=True):
            group.approach(goal, learning_rate * _MATRIX_DECAY)

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps, "memory": self._memory()}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for group, memory in zip(self._memory(), state["memory"], strict=True):
            for own, saved in zip(group, memory, strict=True):
                own.copy_(torch.as_tensor(saved, dtype=own.dtype))

    def _memory(self) -> list[list[Tensor]]:
        """Checkpoints hold these by position."""
        return [group.memory() for group in self.rotated] + [group.memory() for group in self.plain]


class _Plain:
    def __init__(self, parameters: list[Tensor], decay: float) -> None:
        self.parameters, self.decay = parameters, decay
        self.means = [torch.zeros_like(p) for p in parameters]
        self.variances = [torch.zeros_like(p) for p in parameters]
        self.steps = [torch.zeros((), device=p.device) for p in parameters]

    def memory(self) -> list[Tensor]:
        return [*self.means, *self.variances, *self.steps]

    def step(self, learning_rate: float) -> None:
        gradients, moments = _take_gradients(self.parameters), (self.means, self.variances)
        _adamw(self.parameters, gradients, *moments, self.steps, learning_rate, self.decay)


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

    def rotated_gradient(self, steps: int) -> Tensor:
        gradient = torch.stack(_take_gradients(self.parameters)).reshape(self.mean.shape)
        for axis, covariance in enumerate(self.covariances, 1):
            rows = gradient.transpose(axis, 1).flatten(2)
            covariance.baddbmm_(rows, rows.mT, beta=_COVARIANCE_MEMORY)
        if steps % _REFRESH_EVERY == 0 or steps in _EARLY_REFRESHES:
            self._refresh()
        return _rotate(gradient, self.bases)

    def approach(self, goal: Tensor, share: float) -> None:
        goal = _rotate(goal, [basis.mT for basis in self.bases]).view(-1, *self.parameters[0].shape)
        for parameter, own in zip(self.parameters, goal.unbind(), strict=True):
            parameter.lerp_(own, share)

    def _refresh(self) -> None:
        old, self.bases = self.bases, [_eigenvectors(each) for each in self.covariances]
        overlaps = [a.mT @ b for a, b in zip(old, self.bases, strict=True)]
        self.mean = _rotate(self.mean, overlaps)
        self.variance = _rotate(self.variance, [overlap.square() for overlap in overlaps])


def _take_gradients(parameters: list[Tensor]) -> list[Tensor]:
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    for parameter in parameters:
        parameter.grad = None
    return gradients


def _adamw(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    variances: list[Tensor],
    steps: list[Tensor],
    learning_rate: float,
    decay: float = 0.0,
) -> None:
    # The functional form spares a short run the second that torch.optim's classes take to load.
    adamw(
        weights,
        gradients,
        means,
        variances,
        [],
        steps,
        fused=True,
        amsgrad=False,
        maximize=False,
        beta1=_MOMENTUM,
        beta2=_VARIANCE_MEMORY,
        lr=learning_rate,
        weight_decay=decay,
        eps=_EPSILON,
    )


def _rotate(stack: Tensor, bases: list[Tensor]) -> Tensor:
    """Each axis times its own matrix. Each in turn goes to the back, so they end in order."""
    if len(bases) == 2:
        return bases[0].mT.bmm(stack).bmm(bases[1])
    for basis in bases:
        stack = stack.flatten(2).mT.bmm(basis).view(len(stack), *stack.shape[2:], -1)
    return stack


def _eigenvectors(covariance: Tensor) -> Tensor:
    # A run that has blown up is reported by the loop; it must not fail here first.
    scaled = (covariance / covariance.abs().amax((1, 2), keepdim=True)).nan_to_num(0, 0, 0)
    ridge = 1e-8 * torch.eye(covariance.shape[1], device=covariance.device)
    vectors = torch.linalg.eigh(scaled.double() + ridge).eigenvectors
    return vectors.to(covariance.dtype).contiguous()  # as they come back from a checkpoint
