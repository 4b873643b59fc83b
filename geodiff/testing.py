"""The contracts that a domain, a group and a symmetric model must keep.

Each check raises an `AssertionError` that starts with the name of what is wrong.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .generation import Generation
from .groups import ContinuousGroup, SymmetryGroup
from .manifolds import Domain, Product, State
from .manifolds.layout import is_image
from .manifolds.rows import row_lengths
from .manifolds.sphere_series import log_area
from .model import ScoreModel
from .noise import Noise
from .sde import Process, best_route
from .summary import neighbour_tree
from .symmetry import Frames
from .team import Team
from .tensors import evaluating, per_row

_POINTS, _UNIFORM_POINTS = 200, 40_000
_MOST_STANDARD_ERRORS = 5
_VOLUME_TOLERANCE = 0.06


def check_domain(domain: Domain, *, points: Any = None) -> None:
    """Test each of the domain's methods against the others, in float32.

    The volume is measured up to three dimensions; above, only a heat kernel can vouch for it.

    Args:
        points: Where to test. By default they are uniform, or near the origin if there is no
            uniform law.
    """
    noise = Noise.seeded(0)
    if points is not None:
        x = torch.as_tensor(points).to("cpu", domain.dtype).reshape(-1, *domain.shape)
    elif domain.compact:
        x = domain.sample_uniform(_POINTS, generator=noise.generator)
        _require(x.shape == (_POINTS, *domain.shape), "sample_uniform", f"gave shape {x.shape}")
    else:
        x = domain.project(0.15 * noise.normal(_POINTS, *domain.shape) + domain.origin())
    _check_points(domain, x, "sample_uniform" if points is None and domain.compact else "project")
    state = domain.locate(x)
    _check_tangents(domain, state, noise)
    _check_metric(domain, state, noise)
    _check_geodesics(domain, state, noise)
    if domain.compact:
        _check_uniform_law(domain, noise)
    if domain.has_exact_kernel:
        _check_kernel(domain, x, noise)
    if isinstance(domain, Product):
        for factor, part in zip(domain.factors, domain.split(x), strict=True):
            check_domain(factor, points=part)


def check_group(group: SymmetryGroup) -> None:
    """Test that the group's matrices are orthogonal, distinct and closed under products."""
    matrices = group.matrices
    identity = torch.eye(matrices.shape[-1], dtype=matrices.dtype)
    _require(_close(matrices @ matrices.mT, identity, 1e-6), "matrices", "are not orthogonal")
    if isinstance(group, ContinuousGroup):
        drawn = group.random(_UNIFORM_POINTS, Noise.seeded(0).generator)
        _require(_close(drawn @ drawn.mT, identity, 1e-6), "random", "is not orthogonal")
        moments = [
            (each @ drawn).square().mean(0) + (each @ drawn).mean(0) for each in matrices[:2]
        ]
        even = all(_close(each, identity.mean() + 0 * each, 0.05) for each in moments)
        _require(even and (drawn.det() > 0).all(), "random", "is not uniform over the rotations")
        return
    _require(len(matrices) == group.order, "order", "is not the number of matrices")
    flat = matrices.flatten(1)
    _require((torch.pdist(flat) > 1e-5).all(), "matrices", "hold an element twice")
    for element in matrices[Noise.seeded(0).permutation(len(matrices))[:16]]:
        gaps = torch.cdist((element @ matrices).flatten(1), flat).amin(1)
        _require((gaps < 1e-5).all(), "matrices", "lack the product of two elements")


def check_equivariance(
    model: ScoreModel,
    group: SymmetryGroup | None = None,
    *,
    condition: Any = None,
    tolerance: float = 1e-4,
) -> float:
    """Test that score(g x) = g score(x) at three levels of noise; return the worst relative error.

    Args:
        group: By default the model's own. Name one to test a network that is equivariant itself.
        condition: One condition, if the model takes any.
    """
    group = group or model.symmetry
    if group is None:
        raise ValueError("the model has no symmetry; name the group to test")
    frames = Frames(group, model.sde, model.condition).to(model.device)
    count = 4 if is_image(model.domain.layout) else 32
    # Not by `sample`, which refuses the new model that this may well be given.
    draws = Generation(model, count, *model.check_condition(condition, "condition"), "rk4", 4, None)
    with evaluating(model), torch.no_grad():
        x = draws.run(Noise.seeded(0, model.device), Team(), None)
    centre = x.new_tensor(group.centre or 0.0)
    orbit, turned = frames.action.orbit(x - centre) + centre, condition
    if frames.condition_action is not None:
        turned = frames.condition_action.orbit(torch.as_tensor(condition).to(x))[:, None]
    (low, high), worst = model.sigma_range, 0.0
    for share in (0.3, 0.6, 0.9):
        sigma = low * (high / low) ** share
        expected = frames.action.orbit(model.score(x, sigma, condition=condition))
        if not expected.any():
            raise ValueError("the score is zero, which shows nothing; train the model first")
        error = model.score(orbit, sigma, condition=turned) - expected
        worst = max(float(error.norm() / expected.norm()), worst)
        _require(worst <= tolerance, "score", f"is off by {worst:.2g} under {group!r}")
    return worst


def check_drift(
    process: Process,
    domain: Domain,
    group: SymmetryGroup,
    *,
    log_density: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> None:
    """Test that an invariant law stays invariant under the process's drift f.

    That holds if g^-1 f(g x) - f(x) is zero, or is a flow that leaves the law at that time alone.

    Args:
        log_density: That law, up to a constant, as a function of points and their times. By
            default the prior stands in for it, which tests the last time only.
    """
    own = best_route(process, domain)
    law = log_density or (lambda x, t: own.prior_log_prob(x, None))
    breaks = Frames(group, own, None).breaks_symmetry(own, law, None)
    _require(not breaks, "drift", f"does not preserve {group!r}")


def _check_points(domain: Domain, x: Tensor, source: str) -> None:
    _require(_close(domain.project(x), x, 1e-4), source, "gave points that project moves")
    _require(domain.contains(x).all(), "contains", "refuses points that project leaves alone")
    batched = domain.project(x.expand(2, *x.shape))
    _require(batched.shape[1:] == x.shape and _close(batched, x, 1e-4), "project", "mixes rows")


def _check_tangents(domain: Domain, state: State, noise: Noise) -> None:
    x = state.x
    u, v = noise.normal(2, *x.shape)
    flat_u, flat_v = domain.to_tangent(x, u), domain.to_tangent(x, v)
    _require(_close(domain.to_tangent(x, flat_v), flat_v), "to_tangent", "changes a tangent")
    _require(
        _close(_dot(flat_u, v), _dot(u, flat_v)), "to_tangent", "is not an orthogonal projection"
    )
    step = flat_v * per_row(2e-3 * domain.length_scale / domain.norm(x, flat_v), x)
    drift = row_lengths(domain.project(x + step) - x - step) / row_lengths(step)
    _require(drift.quantile(0.75) < 0.03, "to_tangent", "gives vectors that leave the domain")
    frame = domain.tangent_frame(state).flatten(2)
    rank = float(frame.square().sum((0, 2)).mean())
    _require(abs(rank - domain.dim) < 0.01, "to_tangent", f"spans {rank:.3g}, not dim, directions")
    through_frame = (frame * (frame * v.flatten(1)).sum(2, keepdim=True)).sum(0)
    _require(_close(through_frame, flat_v.flatten(1)), "tangent_frame", "is not to_tangent's")


def _check_metric(domain: Domain, state: State, noise: Noise) -> None:
    x, gradient = state.x, noise.normal(*state.x.shape)
    v, raised = noise.tangent(domain, state), domain.raise_gradient(x, gradient)
    _require(_close(domain.inner(x, raised, v), _dot(gradient, v)), "raise_gradient", "fails inner")
    axes = torch.eye(x[0].numel()).view(-1, *domain.shape)
    frame = torch.stack([domain.random_tangent(state, axis.expand_as(x)) for axis in axes])
    variance = sum(_dot(each, gradient) ** 2 for each in frame)
    _require(_close(variance, _dot(raised, gradient)), "random_tangent", "is not standard in inner")
    sizes = torch.linalg.svdvals(frame.flatten(2).transpose(0, 1).double())[:, : domain.dim]
    element = domain.log_volume_element(x)
    _require((element + sizes.log().sum(1)).abs().max() < 0.01, "log_volume_element", "fails inner")


def _check_geodesics(domain: Domain, state: State, noise: Noise) -> None:
    x, size = state.x, 0.5 * domain.feature_size / domain.dim**0.5
    v, u = (size * noise.tangent(domain, state) for _ in range(2))
    end, velocity, (carried,) = domain.move(state, v, u)
    _require(domain.contains(end.x).all(), "move", "leaves the domain")
    tangent = _close(domain.tangent_at(end, carried), carried)
    _require(tangent, "move", "does not carry vectors into the tangent space at its end")
    for before, after in (((v, v), (velocity,) * 2), ((v, u), (velocity, carried))):
        kept = _close(domain.inner(end.x, *after), domain.inner(x, *before), 0.01)
        _require(kept, "move", "changes the lengths or angles of what it carries")

    def arrives(found: Tensor, wanted: Tensor, path: Tensor) -> bool:
        return bool((row_lengths(found - wanted) / row_lengths(path)).median() < 0.03)

    start = domain.move(state, v / 50).state.x
    _require(arrives(start, x + v / 50, v / 50), "move", "does not set out with velocity v")
    half = domain.move(state, v / 2)
    second = domain.move(half.state, half.velocity).state.x
    _require(arrives(second, end.x, v), "move", "ends elsewhere when it goes in two halves")
    _require(arrives(domain.move(end, -velocity).state.x, x, v), "move", "cannot be retraced")
    if domain.has_logmap:
        # A path that a wall reflects is not the shortest, so it is shortened until few are.
        v = v / 50 if domain.beyond_walls(x + v).any() else v
        _require(arrives(domain.logmap(x, domain.exp(x, v)), v, v), "logmap", "does not undo move")


def _check_uniform_law(domain: Domain, noise: Noise) -> None:
    """Geodesics keep the uniform law and no other; neighbours' distances then give the volume."""
    x = domain.sample_uniform(_UNIFORM_POINTS, generator=noise.generator)
    landmarks, state = x[:96].flatten(1), domain.locate(x)
    width = torch.pdist(landmarks).quantile(torch.tensor([0.02, 0.15])).repeat(48)
    for size in (0.3, 1.0):
        ends = domain.move(state, size * domain.length_scale * noise.tangent(domain, state)).state.x
        before, after = (
            (-((torch.cdist(each.flatten(1), landmarks) / width) ** 2)).exp() for each in (x, ends)
        )
        errors = (after - before).mean(0).abs() / (after - before).std(0) * len(x) ** 0.5
        _require(
            errors.max() < _MOST_STANDARD_ERRORS,
            "sample_uniform",
            f"is not uniform by volume near {landmarks[errors.argmax()].tolist()}, "
            "or else move does not follow geodesics",
        )
    if domain.dim <= 3 and not isinstance(domain, Product):
        tree = neighbour_tree(x, domain)
        gaps = torch.from_numpy(tree.query(tree.data, [2])[0][:, 0]) * domain.layout.stretch
        ball = math.exp(log_area(domain.dim - 1)) / domain.dim * gaps**domain.dim
        found = float((ball * domain.log_volume_element(x).exp()).median()) * len(x) / math.log(2)
        agrees = abs(math.log(found) - domain.log_volume) < _VOLUME_TOLERANCE
        _require(agrees, "volume", f"is {domain.volume:.4g}, but measures about {found:.3g}")


def _check_kernel(domain: Domain, x0: Tensor, noise: Noise) -> None:
    kernel, sigma = domain.heat_kernel, 0.2 * domain.feature_size
    assert kernel is not None
    x0 = x0.repeat_interleave(1 + 4000 // len(x0), 0)
    x, score = kernel.perturb(x0, sigma, noise.normal(*x0.shape))
    _require(domain.contains(x).all(), "heat_kernel.perturb", "leaves the domain")
    with torch.enable_grad():
        at = x.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(kernel.log_prob(at, x0, sigma).sum(), at)
    exact = kernel.score(x, x0, sigma)
    follows = _close(exact, domain.raise_gradient(x, gradient), 0.01)
    _require(follows, "heat_kernel.score", "is not the gradient of log_prob")
    _require(_close(score, exact, 0.01), "heat_kernel.perturb", "returns another score")
    information = float(domain.inner(x, exact).mean()) * sigma**2 / domain.dim
    _require(0.75 < information < 1.1, "heat_kernel", "does not spread by sigma in each direction")
    if domain.compact:
        limit = kernel.log_prob(x, x0, 6 * domain.mixing_length)
        flat = (limit + domain.log_volume).abs().max() < 0.01
        _require(flat, "volume", "is not the one that heat_kernel.log_prob tends to")


def _require(holds: Tensor | bool, culprit: str, problem: str) -> None:
    if not holds:
        raise AssertionError(f"{culprit} {problem}")


def _close(found: Any, wanted: Tensor, tolerance: float = 1e-3) -> bool:
    return bool((found - wanted).abs().max() <= tolerance * wanted.abs().max() + 1e-30)


def _dot(u: Tensor, v: Tensor) -> Tensor:
    return (u * v).flatten(1).sum(1)
