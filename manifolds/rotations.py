"""SO(3), the orientations of a rigid body."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .checks import promoted
from .domain import Domain, Moved, State
from .heat_kernel import HeatKernel
from .layout import Matrices
from .rows import laid_out_like, length
from .small import times
from .sphere import SphereKernel
from .stiefel import orthonormalise

_UNIFORM_SIGMA, _IMAGES = 5.0, 7  # the kernel is flat to 1e-10 there, and the sum good to as much
_ORDERS = ("wxyz", "xyzw")


def _skew(axis: Tensor) -> Tensor:
    x, y, z = axis.unbind(-1)
    zero = torch.zeros_like(x)
    return torch.stack([zero, -z, y, z, zero, -x, -y, x, zero]).movedim(0, -1).unflatten(-1, (3, 3))


def _axis(matrix: Tensor) -> Tensor:
    """The inverse of `_skew`, on the antisymmetric part."""
    pairs = ((2, 1), (0, 2), (1, 0))
    return torch.stack([matrix[..., i, j] - matrix[..., j, i] for i, j in pairs]).movedim(0, -1) / 2


def _matrix(quaternion: Tensor) -> Tensor:
    cross = _skew(quaternion[..., 1:])
    identity = torch.eye(3, dtype=cross.dtype, device=cross.device)
    return 2 * times(cross, cross).addcmul(cross, quaternion[..., :1, None]) + identity


def _quaternion(matrix: Tensor) -> Tensor:
    """(w, x, y, z) with w >= 0, from the largest row of 4 q q^T."""
    trace = matrix.diagonal(dim1=-2, dim2=-1).sum(-1, keepdim=True)
    identity = torch.eye(3, dtype=matrix.dtype, device=matrix.device)
    axis, block = 2 * _axis(matrix), matrix + matrix.mT + (1 - trace[..., None]) * identity
    top, rest = torch.cat([1 + trace, axis], -1), torch.cat([axis[..., None], block], -1)
    outer = torch.cat([top[..., None, :], rest], -2)
    best = outer.diagonal(dim1=-2, dim2=-1).argmax(-1)[..., None, None]
    quaternion = functional.normalize(outer.take_along_dim(best, -2)[..., 0, :], dim=-1)
    return torch.where(quaternion[..., :1] < 0, -quaternion, quaternion)


def _rotation_vector(quaternion: Tensor) -> Tensor:
    w, vector = quaternion[..., :1], quaternion[..., 1:]
    sine = length(vector)
    return vector * (2 * torch.atan2(sine, w.abs()).copysign(w) / sine)


class RotationKernel(HeatKernel):
    """The isotropic Gaussian on SO(3), as an alternating sum of images."""

    point_axes = 2

    def __init__(self) -> None:
        self._cover = SphereKernel(3, 2.0)  # quaternions of length 2 move as fast as rotations

    def log_prob(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        angle, sigma, images, weights = self._images(self._turn(x, x0), sigma)
        gaussian = sigma**2 / 8 - (angle / sigma) ** 2 / 2 - 1.5 * (2 * math.pi * sigma**2).log()
        return (((weights * images).sum(0) / (2 * (angle / 2).sin())).log() + gaussian).to(x.dtype)

    def score(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        return self._score(x, self._turn(x, x0), sigma)

    def perturb(self, x0: Tensor, sigma: Tensor | float, noise: Tensor) -> tuple[Tensor, Tensor]:
        axis = 2**0.5 * _axis(times(x0.mT, noise))
        kick = laid_out_like(functional.pad(axis, (1, 0)), axis)
        quaternion = self._cover.perturb(x0.new_tensor([2, 0, 0, 0]), sigma, kick)[0] / 2
        x = times(x0, _matrix(quaternion))
        return x, self._score(x, _rotation_vector(quaternion), sigma)

    def _score(self, x: Tensor, turn: Tensor, sigma: Tensor | float) -> Tensor:
        angle, sigma, images, weights = self._images(turn, sigma)
        moments = weights * images
        slope = (weights.sum(0) - (moments * images).sum(0) / sigma**2) / moments.sum(0)
        pull = (slope - 0.5 / (angle / 2).tan()) / angle
        return times(x, _skew((turn * pull[..., None]).to(x.dtype)))

    @staticmethod
    def _turn(x: Tensor, x0: Tensor) -> Tensor:
        return _rotation_vector(_quaternion(times(x0.double().mT, x.double())))

    @staticmethod
    def _images(turn: Tensor, sigma: Tensor | float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The angle and sigma in float64; and stacked in front, the images and their weights."""
        sigma = torch.as_tensor(sigma, dtype=torch.float64, device=turn.device)
        sigma = sigma.clamp(max=_UNIFORM_SIGMA)
        angle = length(turn.double())[..., 0].maximum(1e-4 * sigma)
        laps = torch.arange(-_IMAGES, _IMAGES + 1, dtype=angle.dtype, device=angle.device)
        laps = laps.view(-1, *[1] * angle.ndim)
        images = angle + 2 * math.pi * laps
        exponents = (angle**2).addcmul(images, images, value=-1) * (0.5 / sigma**2)
        return angle, sigma, images, exponents.clamp(min=-200).exp() * (1 - 2 * (laps % 2))


class Rotations(Domain):
    """3 x 3 rotation matrices. Distance is the angle that turns one into another."""

    name = "Rotations"
    rejoins = True

    def __init__(self) -> None:
        advice = ": it is not orthogonal with determinant 1 (domain.project finds the nearest)"
        super().__init__(
            (3, 3),
            3,
            8 * math.pi**2,
            length_scale=0.5**0.5,
            layout=Matrices((3, 3), None, advice, stretch=2**0.5),
        )
        self.heat_kernel = RotationKernel()

    @staticmethod
    def from_quaternions(quaternions: Any, *, order: str) -> Tensor:
        """Matrices from unit quaternions whose `order` is "wxyz" or, as in SciPy, "xyzw"."""
        quaternions = torch.as_tensor(quaternions) * 1.0
        if quaternions.shape[-1:] != (4,):
            raise ValueError(f"quaternions need shape (..., 4), got {tuple(quaternions.shape)}")
        lengths = quaternions.norm(dim=-1, keepdim=True)
        if not ((lengths - 1).abs() < 0.02).all():
            worst = lengths.flatten()[(lengths - 1).abs().argmax()]
            raise ValueError(f"quaternions must have length 1, and one has {worst:.4g}")
        return _matrix((quaternions / lengths).roll(_scalar_is_last(order), -1)).contiguous()

    @staticmethod
    def to_quaternions(matrices: Any, *, order: str) -> Tensor:
        """The inverse of `from_quaternions`, with w >= 0."""
        matrices = torch.as_tensor(matrices) * 1.0
        if matrices.shape[-2:] != (3, 3) or not Rotations().contains(matrices).all():
            raise ValueError("to_quaternions needs rotation matrices, in shape (..., 3, 3)")
        return _quaternion(matrices).roll(-_scalar_is_last(order), -1)

    def project(self, x: Tensor) -> Tensor:
        improper = torch.linalg.det(x.detach()) <= 0
        if improper.any():
            left, _, right = torch.linalg.svd(x[improper])
            left[..., 2] *= torch.linalg.det(times(left, right))[..., None]
            x = x.clone()
            x[improper] = times(left, right)
        return orthonormalise(x)

    def rejoin(self, x: Tensor) -> Tensor:
        """Two Newton steps: scale to determinant 1, and average with the inverse transposed."""
        entries = x.movedim((-2, -1), (0, 1))
        for _ in range(2):
            tiled = torch.cat([entries[1:], entries[:2]])
            tiled = torch.cat([tiled[:, 1:], tiled[:, :2]], 1)
            minors = (tiled[:3, :3] * tiled[1:, 1:]).addcmul(tiled[:3, 1:], tiled[1:, :3], value=-1)
            det = (entries[0] * minors[0]).sum(0)
            scale = (det.abs().log() / -3).exp().copysign(det)
            entries = entries.addcmul(minors, scale) * (scale / 2)
        return entries.movedim((0, 1), (-2, -1))

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return (v - times(x, v.mT, x)) / 2

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        x = state.x
        body = times(x.mT, v)
        spin = body - body.mT  # twice the generator, of which `halfway` takes a quarter
        square = times(spin, spin)
        angle = (1e-30 - square.diagonal(0, -2, -1).sum(-1)[..., None, None] / 2).sqrt()
        sine, half_sine = (angle / 4).sin() / angle, (angle / 8).sin() / angle
        halfway = (spin * sine).addcmul(square, half_sine**2, value=2)
        halfway.diagonal(0, -2, -1).add_(1)
        ahead = times(x, halfway)
        end = times(ahead, halfway)
        end = end.lerp(times(end, times(end.mT, end)), -0.5)  # undoes rounding
        moved = end, times(end, spin) / 2, *(times(ahead, x.mT, u, halfway) for u in carried)
        end, velocity, *rest = (laid_out_like(each, x) for each in moved)
        return Moved(State(end), velocity, tuple(rest))

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = promoted(x, y)
        turn = _skew(_rotation_vector(_quaternion(times(x.mT, y))))
        return laid_out_like(times(x, turn), x)

    def tangent_frame(self, state: State) -> Tensor:
        axes = torch.eye(3, dtype=state.x.dtype, device=state.x.device)
        return torch.stack([times(state.x, each) for each in _skew(axes * 0.5**0.5)])

    def inner(
        self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False
    ) -> Tensor:
        return super().inner(x, u, v, keepdim=keepdim) / 2

    def raise_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        return 2 * self.to_tangent(x, gradient)

    def random_tangent(self, state: State, noise: Tensor) -> Tensor:
        return 2**0.5 * self.to_tangent(state.x, noise)

    def log_volume_element(self, x: Tensor) -> Tensor:
        return x.new_full(x.shape[:-2], -1.5 * math.log(2))

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        draws = torch.randn(
            n, 4, generator=generator, device=generator.device if generator else None
        )
        return _matrix(functional.normalize(draws, dim=-1)).contiguous()


def _scalar_is_last(order: str) -> int:
    if order not in _ORDERS:
        raise ValueError(f"order must be 'wxyz' (scalar first) or 'xyzw' (last), got {order!r}")
    return _ORDERS.index(order)
