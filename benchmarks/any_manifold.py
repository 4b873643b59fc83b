"""KL to a lopsided, multimodal density on each kind of manifold."""

import math

import geoopt
import torch
from common import OPTIONS, TOLERANCE, entropy, nll, print_rivals, run_rows, timed_fit
from hyperbolic import BallMixture, CovarianceMixture
from torch import Tensor

import geodiff as gd
from geodiff.data.distributions import Bumps, KernelMixture

TRAINING_POINTS, TEST_POINTS = 50_000, 4000
WEIGHTS = [4, 1, 2, 3]


def seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def bumps(domain: gd.Domain, widths: list[float]) -> Bumps:
    return Bumps(domain, domain.sample_uniform(4, generator=seeded(3)), widths, WEIGHTS)


def kernels(domain: gd.Domain, sigmas: list[float]) -> KernelMixture:
    return KernelMixture(domain, domain.sample_uniform(4, generator=seeded(3)), sigmas, WEIGHTS)


class OwnSphere(gd.Domain):
    def __init__(self) -> None:
        super().__init__(shape=(3,), dim=2)

    def project(self, x: Tensor) -> Tensor:
        return x / x.norm(dim=-1, keepdim=True)


def peanut(x: Tensor) -> Tensor:
    """Two unequal lobes, with a waist of negative curvature between them."""
    along = x[..., 0]
    return x[..., 1:].square().sum(-1) - (1 - along**2) * (0.15 + 0.1 * along + along**2)


class Poses:
    """Four poses of a ligand, with its place in angstroms and three torsions."""

    domain = gd.Product(gd.Rotations(), gd.Euclidean(3), gd.Torus(3))

    def __init__(self) -> None:
        turns, _, torsions = self.domain.factors
        places = torch.tensor([31.0, -12.0, 140.0]) + 6 * torch.randn(4, 3, generator=seeded(0))
        self.centres = self.domain.join(
            turns.sample_uniform(4, generator=seeded(1)),
            places,
            torsions.sample_uniform(4, generator=seeded(2)),
        )
        self.sigmas = torch.tensor([[0.2, 1, 0.3], [0.4, 0.5, 0.2], [0.15, 2, 0.5], [0.3, 1, 0.25]])
        self.weights = torch.tensor(WEIGHTS) / sum(WEIGHTS)

    def sample(self, n: int, seed: int) -> Tensor:
        generator = seeded(seed)
        chosen = torch.multinomial(self.weights, n, replacement=True, generator=generator)
        centres, sigmas = self.domain.split(self.centres[chosen]), self.sigmas[chosen].T
        parts = zip(self.domain.factors, centres, sigmas, strict=True)
        return self.domain.join(
            *(f.heat_kernel.sample(*at, generator=generator) for f, *at in parts)
        )

    def log_prob(self, x: Tensor) -> Tensor:
        terms = []
        for centre, sigmas, weight in zip(self.centres, self.sigmas, self.weights, strict=True):
            split = self.domain.split
            parts = zip(self.domain.factors, split(x), split(centre), sigmas, strict=True)
            terms.append(weight.log() + sum(f.heat_kernel.log_prob(*at) for f, *at in parts))
        return torch.stack(terms).logsumexp(0)


def tensors(n: int) -> CovarianceMixture:
    """Diffusion tensors, in their usual unit of mm^2 / s."""
    roots = torch.eye(n) + 0.5 * torch.randn(4, n, n, generator=seeded(4)).double()
    centres = 1e-3 * (roots @ roots.mT + 0.1 * torch.eye(n))
    return CovarianceMixture(centres.tolist(), [0.15, 0.3, 0.1, 0.25], WEIGHTS)


def on_own_domain(truth: object) -> tuple[gd.Domain, object]:
    return truth.domain, truth


SPHERE = kernels(gd.Sphere(2), [0.08, 0.15, 0.3, 0.12])
DISC = BallMixture([[0.8, 0.3], [-0.5, 0], [0, -0.9], [0.1, 0.4]], [0.3, 0.6, 0.2, 0.15], WEIGHTS)
CASES = {
    "rotations": lambda: on_own_domain(kernels(gd.Rotations(), [0.15, 0.3, 0.5, 0.2])),
    "embedded-torus": lambda: on_own_domain(bumps(gd.EmbeddedTorus(1, 0.4), [0.1, 0.2, 0.4, 0.15])),
    "zero-set": lambda: on_own_domain(
        bumps(gd.ZeroSet(peanut, [-1.2] * 3, 1.2), [0.08, 0.15, 0.3, 0.1])
    ),
    "pose": lambda: on_own_domain(Poses()),
    "sphere-by-circle": lambda: on_own_domain(
        kernels(gd.Product(gd.Sphere(2), gd.Torus(1)), [0.15, 0.3, 0.4, 0.2])
    ),
    "stiefel": lambda: on_own_domain(
        bumps(gd.from_geoopt(geoopt.Stiefel(canonical=False), (4, 2)), [0.3, 0.45, 0.35, 0.3])
    ),
    "poincare": lambda: (gd.from_geoopt(geoopt.PoincareBall(), 2), DISC),
    "spd-2": lambda: (gd.from_geoopt(geoopt.SymmetricPositiveDefinite(), (2, 2)), tensors(2)),
    "spd-3": lambda: (gd.from_geoopt(geoopt.SymmetricPositiveDefinite(), (3, 3)), tensors(3)),
}


def total_mass(model: gd.ScoreModel, truth: object) -> str:
    """By importance sampling from the truth mixed with a broad law, which covers the gaps."""
    domain, n = model.domain, 5000
    if domain.compact:
        broad = domain.sample_uniform(n, generator=seeded(2))
    else:
        wide = type(truth)(truth.centres.tolist(), [1.2] * 4, WEIGHTS)
        broad = wide.sample(n, seed=2)
    x = torch.cat([truth.sample(n, seed=3), broad])
    log_broad = torch.tensor(-domain.log_volume) if domain.compact else wide.log_prob(x)
    proposal = torch.logaddexp(truth.log_prob(x), log_broad) - math.log(2)
    ratios = (model.log_prob(x, tolerance=TOLERANCE) - proposal).exp().view(2, n)
    return f", mass {ratios.mean():.3f} ± {(ratios.var(1).sum() / n).sqrt() / 2:.3f}"


def report(name: str, domain: gd.Domain, truth: object, **options: object) -> None:
    train, test = truth.sample(TRAINING_POINTS, seed=0), truth.sample(TEST_POINTS, seed=1)
    floor = entropy(truth, test)
    print_rivals(name, domain, train, test, floor)
    if OPTIONS.rivals:
        return
    model = gd.ScoreModel(domain, loss=options.pop("loss", None))
    seconds = timed_fit(model, train, **options)
    x = model.sample(2000, seed=0).double()
    line = f"{name}, {domain.dim} dimensions: KL {nll(model, test) - floor:.3f} in {seconds:.0f} s"
    line += f", off the manifold by {(domain.project(x) - x).abs().max():.0e}"
    print(line + (total_mass(model, truth) if domain.dim <= 3 else ""), flush=True)


def sphere(name: str, domain: gd.Domain, **options: object) -> None:
    report(name, domain, SPHERE, seconds=OPTIONS.seconds or 30, **options)


ROWS = {name: lambda name=name: report(name, *CASES[name]()) for name in CASES} | {
    "sphere": lambda: sphere("built-in sphere", gd.Sphere(2)),
    "own-sphere": lambda: sphere("own sphere", OwnSphere()),
    "implicit": lambda: sphere(
        "own sphere, implicit", OwnSphere(), loss=gd.ImplicitScoreMatching()
    ),
}

if __name__ == "__main__":
    run_rows(__doc__, ROWS)
