"""Every public method of every domain: values, batch axes and gradients, or a reason why not."""

import math

import geoopt
import pytest
import torch
from shapes import cube
from test_contracts import DOMAINS
from torch.autograd.functional import jacobian
from toys import L_ROOM
from truth import quick_fit, seeded

import geodiff as gd

EVERY = [
    *DOMAINS,
    gd.from_geoopt(geoopt.Lorentz(4.0), 4),
    gd.from_geoopt(geoopt.Sphere(intersection=torch.eye(4)[:, :3]), 4),
    gd.Product(gd.Sphere(2), gd.PositiveDefinite(2), gd.Box(0, 1)),
]
WITH_LOGMAP = [domain for domain in EVERY if domain.has_logmap]
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def points_and_tangents(domain, dtype, batch=(2, 3)):
    torch.manual_seed(0)
    x = domain.project(domain.random(*batch, *domain.shape, dtype=dtype).as_subclass(torch.Tensor))
    noise = torch.randn(2, *x.shape, dtype=dtype)
    size = 0.3 * domain.feature_size
    return x, *(size * domain.random_tangent(domain.locate(x), each) for each in noise)


def gradient(function, at, along=1):
    at = at.clone().requires_grad_()
    return torch.autograd.grad((function(at) * along).sum(), at)[0]


def close(found, wanted, tolerance=2e-3):
    return (found - wanted).abs().max() <= tolerance * wanted.abs().max() + 1e-6


def dot(u, v):
    return (u * v).flatten(2).sum(2)


@each_dtype
@pytest.mark.parametrize("domain", EVERY, ids=repr)
def test_batch_axes_change_nothing(domain, dtype):
    x, u, v = points_and_tangents(domain, dtype)
    calls = dict.fromkeys(["projx", "rejoin", "log_volume_element"], (x,))
    calls |= dict.fromkeys(["proju", "egrad2rgrad", "retr", "norm"], (x, u))
    calls |= dict.fromkeys(["inner", "component_inner", "transp_follow_retr"], (x, u, v))
    if domain.has_logmap:
        y = domain.exp(x, u)
        calls |= dict.fromkeys(["logmap", "dist", "dist2"], (x, y)) | {"transp": (x, y, v)}
        assert close(domain.dist(x, y[0, 0]), domain.dist(y[0, 0].expand_as(x), x))
    for name, given in calls.items():
        method = getattr(domain, name)
        found, one = method(*given), method(*(each[1, 2] for each in given))
        assert (found.dtype, found.shape) == (dtype, (2, 3, *one.shape)), name
        assert close(one, found[1, 2]), name
        assert method(*(each[0, :0] for each in given)).shape == (0, *one.shape), name
    assert close(domain.norm(x[0, 0].expand_as(x), u[0, 0]), domain.norm(x, u)[0, 0])
    domain.assert_check_vector_on_tangent(x, 1000 * u)
    domain.assert_check_point_on_manifold(domain.origin(4, *domain.shape, dtype=dtype))
    assert not domain.check_point(torch.zeros(2, 3, 11))


@each_dtype
@pytest.mark.parametrize("domain", EVERY, ids=repr)
def test_exp_is_the_identity_to_first_order_at_zero(domain, dtype):
    x, u, v = points_and_tangents(domain, dtype)
    assert not gradient(lambda w: domain.norm(x, w), 0 * u).any()
    assert close(dot(gradient(domain.project, x, v), u), dot(u, v))
    for step in (0 * u, 1e-20 * u, 1e-5 * u):
        assert close(dot(gradient(lambda w: domain.exp(x, w), step, v), u), dot(u, v))


@each_dtype
@pytest.mark.parametrize("domain", WITH_LOGMAP, ids=repr)
def test_logmap_and_squared_distance_have_their_gradients_near_zero(domain, dtype):
    x, u, v = points_and_tangents(domain, dtype, (2, 65))  # enough for the vectorised routines
    u = u / 1000
    for share in (0, 1e-4, 0.1, 10):
        y = domain.exp(x, share * u) if share else x
        free = ~domain.beyond_walls(x + share * u)
        slope = domain.raise_gradient(x, gradient(lambda z, y=y: domain.dist(z, y) ** 2, x))
        assert domain.norm(x, slope + 2 * share * u)[free].max() < 1e-5
        if share < 1:
            assert close(dot(gradient(lambda z: domain.logmap(x, z), y, v), v), dot(v, v))


@each_dtype
def test_the_cut_locus_has_its_distance_and_a_finite_gradient(dtype):
    pole, half_turn = torch.tensor([0.0, 0, 1]), torch.tensor([1.0, -1, -1]).diag()
    for domain, x, y, distance in [
        (gd.Sphere(2), pole, -pole, math.pi),
        (gd.Sphere(2, 3.0), 3 * pole, torch.tensor([1e-7, 0, -3]), 3 * math.pi),
        (gd.Torus(1), torch.zeros(1), torch.tensor([math.pi]), math.pi),
        (gd.Rotations(), torch.eye(3), half_turn, math.pi),
        (gd.Product(gd.Sphere(2), gd.Sphere(2)), pole.repeat(2), torch.cat([pole, -pole]), math.pi),
    ]:
        x, y = x.to(dtype), y.to(dtype)
        assert float(domain.dist(x, y)) == pytest.approx(distance)
        assert float(domain.norm(x, domain.logmap(x, y))) == pytest.approx(distance)
        slope = gradient(lambda z, d=domain, y=y: d.dist(z, y) ** 2, x)
        assert domain.norm(x, domain.raise_gradient(x, slope)) <= 2.001 * distance
        assert gradient(lambda z, d=domain, y=y: d.logmap(z, y), x).isfinite().all()


@pytest.mark.parametrize("given", [list, torch.tensor, lambda y: torch.tensor(y).double()])
def test_a_target_may_be_a_list_whole_numbers_or_float64(given):
    turn, identity = torch.tensor([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]), torch.eye(3).int().tolist()
    for domain, x, y, distance in [
        (gd.PoincareBall(2), torch.tensor([0.5, 0]), [0, 0], math.log(3)),
        (gd.Rotations(), turn, identity, math.pi / 2),
        (gd.PositiveDefinite(3), 2 * torch.eye(3), identity, 3**0.5 * math.log(2)),
        (gd.Box(0, [9, 9]), torch.tensor([4.0, 4]), [1, 0], 5),
    ]:
        assert float(domain.dist(x, given(y))) == pytest.approx(distance)
        assert float(domain.norm(x, domain.logmap(x, torch.tensor(y)))) == pytest.approx(distance)


def test_transport_follows_the_velocity_past_the_antipode():
    x, v = torch.eye(3)[:2]
    carried = gd.Sphere(2).transp_follow_expmap(x, 4 * v, v)
    assert torch.allclose(carried, math.cos(4) * v - math.sin(4) * x, atol=1e-6)


@pytest.mark.parametrize(
    "region",
    [
        gd.Annulus(0.25, 1),
        gd.Polygon(L_ROOM),
        gd.Simplex(2),
        gd.Constrained(gd.Euclidean(2), lambda x: (x**4).sum(1) - 1),
        gd.Constrained(gd.Sphere(2), lambda x: 0.5 - x[:, 2]),
    ],
    ids=repr,
)
def test_exp_has_its_gradient_through_reflections(region):
    x, u, v = points_and_tangents(region, torch.float64, (1, 40))
    step = 10 * u
    assert region.beyond_walls(region.base.exp(x, step)).sum() >= 5
    differences = (region.exp(x, step + v / 100) - region.exp(x, step - v / 100)) * 50
    errors = dot(gradient(lambda w: region.exp(x, w), step, u), v) - dot(differences, u)
    assert errors.abs().quantile(0.9) < 0.005 * dot(differences, u).abs().mean()


def test_projection_on_a_mesh_slides_along_a_face_or_an_edge():
    mesh = gd.Mesh(*cube())
    low, high = mesh.bounds
    for place, free in (([0.3, 0.6, 1.5], [1.0, 1, 0]), ([0.3, 1.4, 1.5], [1.0, 0, 0])):
        found = jacobian(mesh.project, low.lerp(high, torch.tensor(place).double()))
        assert torch.allclose(found, torch.tensor(free).double().diag())


def test_a_matrix_of_low_rank_is_projected_to_a_frame():
    x = torch.tensor([[2.0, 0], [0, 0], [0, 0]])
    frame = gd.Stiefel(3, 2).project(x)
    assert torch.allclose(frame.T @ frame, torch.eye(2))
    assert torch.allclose(frame[:, 0], x[:, 0] / 2)


@pytest.mark.parametrize("domain", [each for each in EVERY if not each.has_logmap], ids=repr)
def test_no_logmap_says_what_to_use(domain):
    x = domain.origin()
    advice = "domain.ground" if isinstance(domain, gd.manifolds.Region) else "chord"
    for call in (domain.logmap, domain.dist, domain.dist2, lambda x, y: domain.transp(x, y, 0 * x)):
        with pytest.raises(NotImplementedError, match=advice):
            call(x, x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gd.Sphere(2).dist(torch.eye(3), torch.ones(3, 1)), r"end in the shape \(3,\)"),
        (lambda: gd.Sphere(2).random(10), r"size must end in the shape \(3,\)"),
        (lambda: gd.Ball(2).walls(torch.zeros(2, 2, 2)), "one batch axis"),
        (lambda: gd.from_geoopt(geoopt.Scaled(geoopt.PoincareBall(), 2), 2), r"take its \.base"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def on_hyperboloid(x, k):
    """From the unit Poincare ball; distances grow by sqrt(k)."""
    squares = x.square().sum(-1, keepdim=True)
    return k**0.5 * torch.cat([1 + squares, 2 * x], -1) / (1 - squares)


@pytest.mark.parametrize("gap", [0, 1e-4, 1e-2, 0.3])
def test_lorentz_distances_are_the_balls_in_float32(gap):
    x, offset = torch.rand(2, 50, 2, generator=seeded()).double() - 0.5
    ends = (on_hyperboloid(each, 1).float() for each in (x, x + gap * offset))
    found = gd.from_geoopt(geoopt.Lorentz(), 3).dist(*ends)
    assert (found - gd.PoincareBall(2).dist(x, x + gap * offset)).abs().max() < 2e-6


def test_a_lorentz_model_learns_a_known_density(tmp_path):
    k, width, centres = 100.0, 0.25, torch.tensor([[0.5, 0.3], [-0.3, 0]])
    ball, domain = gd.PoincareBall(2), gd.from_geoopt(geoopt.Lorentz(k), 3)
    starts = centres.repeat(5000, 1)
    x = ball.walk(starts, width, 1, generator=seeded())
    radii = ball.dist(x[:200, None], centres)
    wrapped_normals = (-((radii / width) ** 2) / 2).exp() * radii / radii.sinh()
    truth = (wrapped_normals.mean(1) / (2 * math.pi * width**2 * k)).log()

    torch.manual_seed(0)
    model, data = gd.ScoreModel(domain), on_hyperboloid(x, k)
    quick_fit(model, data, steps=200, batch_size=256)
    model.save(tmp_path / "model")
    model = gd.load(tmp_path / "model", domain=domain)
    kl = float((truth - model.log_prob(data[:200])).mean())
    gaps = domain.dist(model.sample(300, seed=0)[:, None], on_hyperboloid(centres, k)).amin(1)
    assert -0.1 < kl < 0.4  # 3.5 with no learning
    assert 0.7 < gaps.square().mean() / (2 * k * width**2) < 2.5  # 5.3 with none
