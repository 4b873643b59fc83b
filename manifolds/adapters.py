"""geoopt's manifolds as domains."""

import copy
import math
from collections.abc import Callable
from typing import Any

import geoopt
import torch
from torch import Tensor

from .checks import promoted, require_count
from .domain import Domain, Moved, State
from .euclidean import Euclidean
from .following import follows_points
from .hyperbolic import PoincareBall
from .positive_definite import PositiveDefinite
from .product import Product
from .sphere import Sphere
from .stiefel import Stiefel

_NEAR = 1e-3  # nearer, geoopt's logmap meets its floors or 0 / 0, and the chord stands in
_REFUSED: dict[type, str] = {
    geoopt.CanonicalStiefel: "has a retraction but no geodesics; take Stiefel(canonical=False)",
    geoopt.BirkhoffPolytope: "has a retraction but no geodesics",
    geoopt.SphereProjection: "leaves out a pole, which noise reaches; take geoopt.Sphere()",
    geoopt.Scaled: "has tangents that are not the velocities of its points; take its .base",
    geoopt.manifolds.siegel.siegel.SiegelManifold: "has complex coordinates",
}


def from_geoopt(manifold: geoopt.Manifold, shape: int | tuple[int, ...]) -> Domain:
    """The domain of `manifold`'s points of the given shape, in `manifold`'s own metric.

    Where the library has the same geometry in a quicker or more accurate form, it is that one.
    """
    if not isinstance(manifold, geoopt.Manifold):
        raise TypeError(f"manifold must be a geoopt.Manifold, got {manifold!r}")
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    shape = tuple(require_count("each size in shape", size) for size in sizes)
    for kind, reason in _REFUSED.items():
        if isinstance(manifold, kind):
            raise ValueError(f"geoopt's {kind.__name__} {reason}")
    if type(manifold) is geoopt.Euclidean:
        return Euclidean(*shape)
    fits, misfit = manifold._check_shape(shape, "shape")
    if len(shape) != manifold.ndim or not fits:
        raise ValueError(
            f"{shape} is not the shape of one point of geoopt's {manifold.name}: "
            + (misfit or f"that has {manifold.ndim} axes, and Product joins several points")
        )
    if isinstance(manifold, Domain):
        return manifold
    if type(manifold) in (geoopt.Sphere, geoopt.SphereExact) and manifold.projector is None:
        return Sphere(shape[0] - 1)
    if type(manifold) in (geoopt.EuclideanStiefel, geoopt.EuclideanStiefelExact):
        return Stiefel(*shape)
    if isinstance(manifold, geoopt.Stereographic):
        return PoincareBall(shape[0], -manifold.k.item())
    if type(manifold) is geoopt.SymmetricPositiveDefinite:
        if manifold.default_metric.value != "AIM" or shape[0] != shape[1]:
            raise ValueError("SymmetricPositiveDefinite needs square matrices and the metric AIM")
        return PositiveDefinite(shape[0])
    if type(manifold) is geoopt.ProductManifold:
        return Product(*map(from_geoopt, manifold.manifolds, manifold.shapes))
    if isinstance(manifold, geoopt.Lorentz):
        ball = PoincareBall(shape[0] - 1, 1 / manifold.k.item())  # the same space
        return GeooptDomain(manifold, shape, ball.length_scale)
    return GeooptDomain(manifold, shape)


def _in_float64(function: Callable[..., Tensor], *tensors: Tensor, **options: Any) -> Tensor:
    """geoopt guards float32 with floors and margins that are far coarser than its rounding."""
    wide = torch.broadcast_tensors(*(each.double() for each in tensors))
    return function(*wide, **options).to(tensors[-1].dtype)


@follows_points
class GeooptDomain(Domain):
    """Any geoopt manifold with exact geodesics, through its own methods."""

    def __init__(
        self, manifold: geoopt.Manifold, shape: tuple[int, ...], length_scale: float | None = None
    ) -> None:
        manifold = copy.deepcopy(manifold).double().requires_grad_(False)
        size, generator = math.prod(shape), torch.Generator().manual_seed(0)
        x, v = 0.3 * torch.randn(2, size, *shape, generator=generator, dtype=torch.float64)
        x = manifold.projx(x[0]).expand_as(v)
        axes = torch.eye(size, dtype=x.dtype).view_as(v)
        projector = manifold.proju(x, axes).flatten(1)
        dim = round(float(projector.trace()))
        ambient = torch.allclose(projector, projector.T) and torch.allclose(
            manifold.egrad2rgrad(x, axes).flatten(1), projector
        )
        super().__init__(shape, dim, None if ambient else math.inf, length_scale=length_scale)
        self.manifold, self._ambient = manifold, ambient
        v = manifold.proju(x, v)
        half = self.move(State(x), v / 2)
        if not torch.allclose(self.exp(half.state.x, half.velocity), self.exp(x, v), atol=1e-4):
            raise ValueError(f"the expmap and transp of {manifold!r} do not follow geodesics")

    def project(self, x: Tensor) -> Tensor:
        return _in_float64(self.manifold.projx, x)

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        projected = self._tangent_projector(x) @ v.double().flatten(-self.ndim)[..., None]
        return projected[..., 0].unflatten(-1, self.shape).to(v.dtype)

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        if self._ambient:  # geoopt's transport on such manifolds is a bare projection
            return super().move(state, v, *carried)
        x = self.project(state.x.double())
        end = self.project(_in_float64(self.manifold.expmap, x, v.double()))
        velocity, *rest = (_in_float64(self.manifold.transp, x, end, u) for u in (v, *carried))
        return Moved(State(end.to(v.dtype)), velocity, tuple(rest))

    @property
    def has_logmap(self) -> bool:
        return type(self.manifold).logmap is not geoopt.Manifold.logmap

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        if not self.has_logmap:
            return super().logmap(x, y)
        given = promoted(x, y)
        # Points that float32 left just off the manifold would seem sqrt(rounding) apart.
        x, y = (self.project(each.double()) for each in given)
        chord, squares = y - x, super().inner
        near = squares(x, chord, keepdim=True) <= _NEAR**2 * squares(x, x, keepdim=True)
        near &= self.inner(x, chord, keepdim=True) <= _NEAR**2
        velocity = _in_float64(self.manifold.proju, x, chord)
        if not near.all():
            ends = (end.detach().where(near, end) for end in (x, y))  # lets no NaN flow back
            velocity = velocity.where(near, _in_float64(self.manifold.logmap, *ends))
        return velocity.to(given[0].dtype)

    def inner(
        self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False
    ) -> Tensor:
        # Without keepdim, geoopt's ball broadcasts the rows against each other.
        inner = super().inner if self._ambient else self.manifold.inner
        product = _in_float64(inner, x, u, u if v is None else v, keepdim=True)
        if v is None:  # in Minkowski's metric, rounding can leave a square below 0
            product = product.clamp(min=0)
        return product if keepdim else product.flatten(-self.ndim)[..., 0]

    def raise_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        own = torch.broadcast_tensors(gradient.double(), x)[0].clone()  # geoopt may overwrite it
        return _in_float64(self.manifold.egrad2rgrad, x, own).to(x.dtype)

    def random_tangent(self, state: State, noise: Tensor) -> Tensor:
        draws = self._metric_root(state.x) @ noise.double().flatten(-self.ndim)[..., None]
        return self.to_tangent(state.x, draws[..., 0].unflatten(-1, self.shape)).to(noise.dtype)

    def log_volume_element(self, x: Tensor) -> Tensor:
        return -self._metric_root(x).diagonal(dim1=-2, dim2=-1).log().sum(-1).to(x.dtype)

    def settings(self) -> dict[str, Any] | None:
        return None

    def __repr__(self) -> str:
        return f"from_geoopt({self.manifold!r}, {self.shape})"

    @property
    def _has_ambient_metric(self) -> bool:
        return self._ambient

    def _matrix_of(self, function: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
        x = x.double()
        axes = torch.eye(math.prod(self.shape)).to(x).view(-1, *self.shape)
        images = [function(x, axis.expand_as(x).clone()).flatten(-self.ndim) for axis in axes]
        return torch.stack(images, -1)

    def _tangent_projector(self, x: Tensor) -> Tensor:
        """The orthogonal projector with the range of geoopt's, which may be oblique."""
        oblique = self._matrix_of(self.manifold.proju, x)
        identity = torch.eye(oblique.shape[-1]).to(oblique)
        return torch.linalg.solve(oblique + oblique.mT - identity, oblique.mT)

    def _metric_root(self, x: Tensor) -> Tensor:
        """A Cholesky factor of the inverse metric, filled out with 1 across the manifold."""
        along = self._tangent_projector(x)
        across = torch.eye(along.shape[-1]).to(along) - along
        return torch.linalg.cholesky(self._matrix_of(self.manifold.egrad2rgrad, x) + across)
