"""Paths, spectra and models on meshes."""

import math
import shutil

import numpy as np
import pytest
import torch
from shapes import cube, hairpin, icosphere, sheet
from truth import kl, quick_fit, seeded, shaken

import geodiff as gd
from geodiff.data.distributions import Bumps, VertexDensity
from geodiff.manifolds.mesh import laplacian
from geodiff.metrics.kernel_sums import by_blocks, by_keops


def test_a_flat_sheet_reflects_as_a_box():
    x, v = torch.rand(2000, 2, generator=seeded()), torch.randn(2000, 2, generator=seeded(1))
    x[:121] = torch.tensor(sheet(10, 10)[0][:, :2])  # paths may start at vertices
    found = gd.Mesh(*sheet(10, 10)).exp(*(torch.nn.functional.pad(each, (0, 1)) for each in (x, v)))
    assert torch.allclose(found[:, :2], gd.Box([0, 0], [1, 1]).exp(x, v), atol=1e-5)


def test_a_walk_never_crosses_between_sheets_that_nearly_touch():
    ends = hairpin(1e-4).walk(
        torch.tensor([0, 0.5, -5e-5]).expand(5000, 3), 0.2, 4, generator=seeded()
    )
    assert (ends[:, 2] < 0).all()
    assert float(ends[:, 0].square().mean()) == pytest.approx(0.04, rel=0.06)


def test_the_nearest_point_among_slivers():
    mesh = gd.Mesh(*sheet(60, 1, lambda u, v: (u**4, 5 * v, 0 * u)))
    x = torch.randn(3000, 3, generator=seeded()) * torch.tensor([1, 3, 0.01])
    assert torch.allclose(
        mesh.project(x), x.clamp(torch.zeros(3), torch.tensor([1.0, 5, 0])), atol=1e-5
    )


def test_an_icospheres_spectrum_and_kernel_converge_to_the_spheres():
    exact = torch.tensor([n * (n + 1) for n in range(5) for _ in range(2 * n + 1)])
    errors = []
    for mesh in (icosphere(3), icosphere(4)):
        x, x0 = mesh.sample_uniform(500, generator=seeded()), mesh.vertices[7].float()
        kernel = gd.Sphere(2).heat_kernel.log_prob(x / x.norm(dim=1, keepdim=True), x0, 0.6).exp()
        gaps = (
            mesh.spectrum(25).eigenvalues - exact,
            mesh.heat_kernel.log_prob(x, x0, 0.6).exp() - kernel,
        )
        errors.append(torch.stack([gap.abs().max() for gap in gaps]))
    assert (errors[1] < errors[0] / 3).all()
    assert (errors[1] < torch.tensor([0.15, 0.002])).all()
    on_sphere = gd.Sphere(2).heat_kernel.score(x / x.norm(dim=1, keepdim=True), x0, 0.8)
    assert (mesh.heat_kernel.score(x, x0, 0.8) - on_sphere).norm(dim=1).median() < 0.1
    mean = mesh.heat_kernel.log_prob(x[:5, None], x, 0.6).exp().mean(1)
    assert torch.allclose(mesh.heat_kernel.mean(x[:5], x, 0.6), mean, rtol=1e-3)
    draws = mesh.heat_kernel.sample(x0.expand(5000, 3), 0.6, generator=seeded())
    assert float((draws @ x0).mean()) == pytest.approx(math.exp(-0.36), abs=0.015)
    with pytest.raises(ValueError, match="sound modes"):
        mesh.heat_kernel.log_prob(x, x0, 0.01)


def test_the_modes_of_a_rectangle_and_their_cache(monkeypatch):
    def spectrum(k):
        return gd.Mesh(*sheet(60, 20, lambda u, v: (3 * u, v, 0 * u))).spectrum(k)

    first, x = spectrum(3), torch.rand(100, 3, generator=seeded()) * torch.tensor([3, 1, 0])
    sign, phase = first.eigenfunctions(torch.zeros(3))[1].sign(), math.pi * x[:, 0] / 3
    assert torch.allclose(
        sign * first.eigenfunctions(x)[:, 1], (2 / 3) ** 0.5 * phase.cos(), atol=2e-3
    )
    slope = -((2 / 3) ** 0.5) * math.pi / 3 * phase.sin()
    assert torch.allclose(sign * first.gradients(x)[:, 1, 0], slope, atol=0.03)
    monkeypatch.delattr(laplacian, "_solve")
    assert spectrum(2).eigenvalues.tolist() == pytest.approx([0, math.pi**2 / 9], rel=1e-3)


def test_flux_is_continuous_at_a_sharp_edge_and_zero_at_a_boundary():
    vertices, faces = cube()
    model = shaken(gd.ScoreModel(gd.Mesh(vertices, faces[vertices[faces][..., 1].min(1) < 1])))
    top, side, rim = model.score([[1 - 1e-6, 0.3, 1], [1, 0.3, 1 - 1e-6], [0.2, 1, 1]], 0.05)
    assert float(top[0]) == pytest.approx(float(-side[2]), rel=5e-3)
    assert abs(rim[1]) < 0.02 * abs(rim[0])
    assert abs(top[0]) > 0.1


@pytest.mark.learning
def test_a_density_across_the_corner_of_a_cube():
    mesh = gd.Mesh(*cube())  # whose prior's table is blurred by 0.15
    truth = Bumps(mesh, [[1, 1, 1], [-1, 0.2, 0], [1, -1, 0]], [0.08, 0.25, 0.05], [2, 1, 1])
    model = gd.ScoreModel(mesh)
    quick_fit(model, truth.sample(20_000, seed=0), steps=200, batch_size=512)
    assert -0.05 < kl(truth, model, 500) < 0.08  # untrained, 0.72
    x = truth.sample(1500, seed=1)
    assert float((model.log_prob(x) - truth.log_prob(x)).exp().mean()) == pytest.approx(1, abs=0.06)
    assert (model.sample(1000, seed=0).abs().amax(1) - 1).abs().max() < 1e-6
    assert model.log_prob(mesh.vertices, tolerance=0.1).isfinite().all()


def test_a_survey_in_two_pieces_keeps_its_shares_and_its_digits(tmp_path):
    (vertices, faces), offset = cube(), np.array([5e6, 4e5, 100])
    mesh = gd.Mesh(np.concatenate([vertices, vertices + 5]) + offset, [*faces, *faces + 8])
    model = gd.ScoreModel(mesh)
    quick_fit(model, VertexDensity(mesh, [1] * 8 + [4] * 8).sample(5000, seed=0), steps=10)
    model.save(tmp_path / "model.safetensors")
    x = gd.load(tmp_path / "model.safetensors").sample(3000, steps=3, seed=0)
    assert torch.equal(x, model.sample(3000, steps=3, seed=0))
    x = x - torch.tensor(offset)
    second = x[:, 0] > 3
    assert float(second.double().mean()) == pytest.approx(0.8, abs=0.03)
    assert ((x - 5 * second[:, None]).abs().amax(1) - 1).abs().max() < 1e-6


@pytest.mark.learning
def test_a_condition_takes_the_spectral_kernel_at_large_noise():
    mesh = icosphere(3)
    laws = [Bumps(mesh, [[0, 0, side]], 0.3) for side in (-1, 1)]
    model = gd.ScoreModel(mesh, condition=gd.Vector(1))
    data = torch.cat([law.sample(3000, seed=0) for law in laws])
    quick_fit(model, data, condition=torch.arange(6000) // 3000, steps=150, batch_size=512)
    x = laws[1].sample(200, seed=1)
    assert abs((laws[1].log_prob(x) - model.log_prob(x, condition=1)).mean()) < 0.15


def test_a_stray_piece_is_refused_where_the_prior_is_uniform():
    vertices, faces = cube()
    mesh = gd.Mesh(np.concatenate([vertices, vertices / 50 + 3]), [*faces, *faces + 8])
    with pytest.raises(ValueError, match="separate pieces"):
        gd.ScoreModel(mesh, condition=gd.Vector(1)).calibrate(vertices, condition=[0, 1] * 4)


def test_symmetry_of_a_mesh():
    model = shaken(gd.ScoreModel(gd.Mesh(*cube()), symmetry=gd.Dihedral(4)))
    assert gd.testing.check_equivariance(model, tolerance=1e-3) < 1e-3
    with pytest.raises(ValueError, match="does not map"):
        gd.ScoreModel(icosphere(3), symmetry=gd.Cyclic(4))


COMPILED = pytest.mark.skipif(not shutil.which("g++"), reason="KeOps needs a compiler")


@pytest.mark.parametrize("summed", [by_blocks, pytest.param(by_keops, marks=COMPILED)])
def test_gaussian_sums(summed):
    x, y = torch.randn(1500, 3, generator=seeded()), torch.randn(1100, 3, generator=seeded(1))
    rates = torch.tensor([-0.1, -1, -30])
    expected = (torch.cdist(x.double(), y.double())[..., None] ** 2 * rates).exp().sum()
    assert summed(x, y, rates) == pytest.approx(float(expected), rel=1e-6)


def test_a_mesh_keeps_its_tolerance_within_another_domain():
    mesh = icosphere(1)
    x = 1.005 * mesh.vertices[mesh.vertices[:, 2] > 0.5].float()
    assert gd.Constrained(mesh, lambda x: -x[:, 2]).contains(x).all()
    product = gd.Product(mesh, gd.Euclidean(1))
    assert product.contains(product.join(x, [0.0])).all()
    assert not product.contains(product.join(x, [0.0]), tolerance=1e-4).any()
