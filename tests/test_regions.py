"""The geometry of regions: volumes, kernels, spectra and reflected paths."""

import itertools
import math

import pytest
import torch
from scipy import stats
from test_manifolds import REFERENCE
from toys import L_ROOM, circle
from truth import seeded

import geodiff as gd
from geodiff.manifolds import metropolis, specular

SIGNS = torch.tensor(list(itertools.product([-1.0, 1], repeat=7)))


def test_box_kernel_agrees_with_the_reference():
    kernel = gd.Box(0, 1).heat_kernel
    for row in REFERENCE["interval"]:
        x, x0 = (torch.tensor([row[name]], dtype=torch.float64) for name in ("x", "x0"))
        found = kernel.log_prob(x, x0, row["sigma"]), kernel.score(x, x0, row["sigma"])
        assert float(found[0]) == pytest.approx(row["log_prob"], rel=1e-5, abs=1e-5)
        assert float(found[1]) == pytest.approx(row["score"], rel=1e-5, abs=1e-5)


def test_annulus_spectrum_agrees_with_the_reference():
    domain, expected = gd.Annulus(0.25, 1), REFERENCE["annulus_0.25_1_neumann_eigenvalues"]
    spectrum = domain.spectrum(len(expected))
    assert spectrum.eigenvalues.tolist() == pytest.approx(expected, rel=1e-5, abs=1e-6)
    x = domain.sample_uniform(100_000, generator=seeded())
    values, gradients = spectrum.eigenfunctions(x), spectrum.gradients(x)
    assert torch.allclose(
        values.T @ values * domain.volume / len(x), torch.eye(len(expected)), atol=0.02
    )
    energies = gradients.square().sum(2).mean(0) * domain.volume
    assert energies.tolist() == pytest.approx(expected, rel=0.02, abs=1e-3)
    assert domain.mixing_length == pytest.approx(expected[1] ** -0.5, rel=0.1)


@pytest.mark.parametrize(
    ("build", "volume", "tolerance"),
    [
        (lambda: gd.Ball(5, 2), 8 * math.pi**2 / 15 * 32, 1e-9),
        (lambda: gd.Polytope(SIGNS[::16, :3], torch.ones(8)), 4 / 3, 1e-9),
        (lambda: gd.Polytope([[-1, 0], [0, -1], [1, 1]], [0, 0, 1e-9]), 5e-19, 1e-6),
        (lambda: gd.Polytope([[1], [-2]], [3, 2]), 4, 1e-9),
        (lambda: gd.Polytope(SIGNS * torch.logspace(-2, 2, 7), torch.ones(128)), 128 / 5040, 0.03),
        (lambda: gd.Polygon([*L_ROOM[::-1], L_ROOM[-1]], [circle(0.2, 4) + 0.5]), 2.92, 1e-9),
        (
            lambda: gd.Constrained(gd.Euclidean(2), lambda x: (x - 300).norm(dim=1) - 2),
            12.566,
            0.01,
        ),
        (lambda: gd.Constrained(gd.Sphere(2), lambda x: 0.9999 - x[:, 0]), 2e-4 * math.pi, 0.02),
        (lambda: gd.Constrained(gd.Ball(2), [lambda x: 0.9 - x[:, 0]]), 0.05873, 0.01),
    ],
)
def test_volume(build, volume, tolerance):
    assert build().volume == pytest.approx(volume, rel=tolerance, abs=0)


def in_the_room(x):
    return torch.stack([x.amin(1) - 1, *(x - 2).T, *(-x).T], 1)


@pytest.mark.parametrize("reflection", [specular, metropolis])
@pytest.mark.parametrize(
    "build", [lambda: gd.Polygon(L_ROOM), lambda: gd.Constrained(gd.Euclidean(2), in_the_room)]
)
def test_the_walks_limit_is_uniform_corners_included(build, reflection):
    domain, n = build(), 20_000
    x = torch.tensor([0.5, 0.5]).expand(n, 2)
    ends = domain.walk(x, 2.2, 24, reflection=reflection, generator=seeded())
    counts = torch.histogramdd(ends, [8, 8], range=[0, 2, 0, 2]).hist
    assert not counts[4:, 4:].any()
    assert stats.chisquare(counts[counts > 0]).pvalue > 1e-3
    assert (counts > 0).sum() == 48


def test_the_walk_keeps_the_uniform_law_at_curved_walls():
    domain = gd.Annulus(0.25, 1)
    ends = domain.walk(torch.tensor([0.3, 0]).expand(50_000, 2), 1.5, 10, generator=seeded())
    assert stats.kstest((ends.square().sum(1) - 1 / 16) * 16 / 15, "uniform").statistic < 0.008


def bounce_by_bounce(x, vectors, inner, outer):
    """One path between two spheres about the origin, along the first of the vectors."""
    left = 1.0
    while True:
        v = vectors[0]
        a, b, c = v @ v, x @ v, x @ x
        time = (-b + (b**2 - a * (c - outer**2)).sqrt()) / a
        if inner and b < 0 and (entry := b**2 - a * (c - inner**2)) > 0:
            time = (-b - entry.sqrt()) / a
        if time >= left:
            return torch.cat([(x + left * v)[None], vectors])
        x, left = x + time * v, left - time
        vectors = vectors - 2 * (vectors @ x)[:, None] * x / (x @ x)


@pytest.mark.parametrize("domain", [gd.Ball(1), gd.Ball(3, 2), gd.Annulus(0.5, 1, n=3)], ids=repr)
def test_the_closed_form_of_a_shell_is_the_billiard_path_with_its_gradient(domain):
    x = domain.sample_uniform(30, generator=seeded()).double()
    vectors = 4 * torch.randn(2, *x.shape, generator=seeded(1)).double()
    vectors[0, :2] = x[:2] * torch.tensor([[7], [-9]])  # through the centre: no plane is theirs
    given = x.requires_grad_(), vectors.requires_grad_()
    state, velocity, (carried,) = domain.move(domain.locate(x), *vectors)
    found = torch.stack([state.x, velocity, carried], 1)
    paths = zip(x, vectors.unbind(1), strict=True)
    expected = torch.stack([bounce_by_bounce(*each, *domain.radii) for each in paths])
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-8)
    along = torch.randn(found.shape, generator=seeded(2)).double()
    gradients = (torch.autograd.grad(each, given, along) for each in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-5)


def slit(half_width):
    return lambda x: half_width - x[:, 0].abs()


@pytest.mark.parametrize(
    "build",
    [
        lambda: gd.Polygon(circle(9, 4), [[[-1e-6, -8], [1e-6, -8], [1e-6, 8], [-1e-6, 8]]]),
        lambda: gd.Polygon(circle(9, 90), [[[-1e-6, -8], [1e-6, -8], [1e-6, 8], [-1e-6, 8]]]),
        lambda: gd.Constrained(gd.Box([-1, -1], [1, 1]), slit(1e-4), lipschitz=1),
        lambda: gd.Constrained(gd.Box([-1, -1], [1, 1]), slit(3e-3), resolution=5e-3),
    ],
)
def test_no_path_tunnels_through_a_thin_wall(build):
    domain, x = build(), torch.tensor([0.1, 0]).expand(2000, 2)
    v = 0.3 * torch.randn(2000, 2, generator=seeded()).clamp(-2.5, 2.5)
    assert ((x + v)[:, 0] < 0).sum() > 500
    assert torch.allclose(
        domain.exp(x, v), torch.stack([(x + v)[:, 0].abs(), v[:, 1]], 1), atol=7e-3
    )


def test_a_polygon_of_many_edges_reflects_as_its_circle():
    x, v = gd.Annulus(0.31, 0.99).sample_uniform(500, generator=seeded()), torch.tensor([0.4, 0.2])
    found = gd.Polygon(circle(1, 3000), [circle(0.3, 1000)]).exp(x, v)
    assert (found - gd.Annulus(0.3, 1).exp(x, v)).norm(dim=1).max() < 0.01


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gd.Box([0, 1], [1, 1]), "empty"),
        (lambda: gd.Box([0, 0], [1, 1, 1]), "do not fit"),
        (lambda: gd.Box(0, math.inf), "finite"),
        (lambda: gd.Annulus(2, 1), "empty"),
        (lambda: gd.Polytope([[1], [-1]], [0, -1]), "empty"),
        (lambda: gd.Polytope([[1, 0], [0, 1]], [1, 1]), "unbounded"),
        (lambda: gd.Polytope([[1, 1], [-1, -1], [-1, 0], [0, -1]], [1, -1, 0, 0]), "flat"),
        (lambda: gd.Polygon([[0, 0], [2, 1], [2, 0], [0, 2]]), "cross"),
        (lambda: gd.Polygon(L_ROOM, [circle(0.1, 4) + 1.5]), "hole 0 lies outside"),
        (lambda: gd.Constrained(gd.Euclidean(2), lambda x: x.square().sum(1) + 1), "empty"),
        (lambda: gd.Constrained(gd.Sphere(2), lambda x: 2 - x[:, 0]), "empty"),
        (lambda: gd.Constrained(gd.Euclidean(2), lambda x: x[:, 0]), "unbounded"),
        (lambda: gd.Constrained(gd.Sphere(2), lambda x: x.sum()), "one row for each point"),
        (
            lambda: gd.ScoreModel(gd.Polygon(L_ROOM), symmetry=gd.Cyclic(4, centre=[1, 1])),
            "not map",
        ),
        (lambda: gd.Constrained(gd.Torus(2), lambda x: x[:, 0]), "periodic"),
        (lambda: gd.Constrained(gd.Ball(2), lambda x: x[:, 0].relu()), "no relu"),
        (lambda: gd.ScoreModel(gd.Sphere(2), sde=gd.RandomWalk(wall="whole")), "for regions"),
        (lambda: gd.ScoreModel(gd.Sphere(2), loss=gd.ConstrainedScoreMatching()), "flat region"),
        (lambda: gd.fit(gd.ScoreModel(gd.Ball(2)), [[0, 0], [0, 1.01]]), "row 1 .* lies outside"),
        (lambda: gd.fit(gd.ScoreModel(gd.Simplex(1)), [[40, 60], [1, 99]]), "add up to 1"),
    ],
)
def test_what_cannot_work_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
