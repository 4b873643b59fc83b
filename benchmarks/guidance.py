"""Guided samples against the law that they should follow, and their time over unguided ones.

With an exact score the truth is reweighted draws from the law itself, and with a learned one it is
reweighted plain samples. The rival, `Descent` or `Projection`, shifts the denoised estimate.
"""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from common import run_rows, timed_fit
from torch import Tensor
from torch.nn.functional import avg_pool2d

import geodiff as gd
from geodiff.data.distributions import Bumps, KernelMixture
from geodiff.sampling import Constraint, Cost, Descent, Guidance, Observed, Projection

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import laws
import shapes

SAMPLES, REFERENCE, FIT_STEPS = 4000, 200_000, 600


def timed(model: gd.ScoreModel, n: int, guidance: Guidance | None) -> tuple[Tensor, float, float]:
    """Samples, the seconds that they took, and how many independent draws they are worth."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", gd.sampling.EffectiveSizeWarning)
        started = time.perf_counter()
        x = model.sample(n, guidance=guidance, seed=0)
    seconds = time.perf_counter() - started
    return x, seconds, float(caught[0].message.effective_size) if caught else n


def errors(x: Tensor, draws: Tensor, log_weights: Tensor) -> str:
    """The worst coordinate's: of the mean in standard deviations, and of the share above it."""
    x, draws = x.flatten(1), draws.flatten(1)
    mean, std, _ = laws.reweighted(draws, log_weights, lambda x: x)
    shares = laws.reweighted(draws, log_weights, lambda x: x > mean)[0]
    off = ((x.mean(0) - mean) / std).abs().max(), ((x > mean).double().mean(0) - shares).abs().max()
    return f"mean {off[0]:.3f}, share {off[1]:.3f}"


def compare(name: str, model: gd.ScoreModel, draws: Tensor) -> None:
    """A mild cost, which rejection serves, and a cost and a constraint that leave about 1%."""
    values = draws.flatten(1)[:, 0]
    centre, low, high = values.quantile(torch.tensor([0.8, 0.795, 0.805])).tolist()
    spread = float(values.max() - values.min())

    def mild(x: Tensor) -> Tensor:
        return 2 * x.flatten(1)[:, 0] / spread

    def narrow(x: Tensor) -> Tensor:
        return 2 * ((x.flatten(1)[:, 0] - centre) / (high - low)) ** 2

    def band(x: Tensor) -> Tensor:
        return torch.stack([low - x.flatten(1)[:, 0], x.flatten(1)[:, 0] - high], 1)

    plain = min(timed(model, SAMPLES, None)[1] for _ in range(2))
    for job, guidance, rival, log_weights in (
        ("mild cost", Cost(mild), Descent(mild), -mild(draws)),
        ("narrow cost", Cost(narrow), Descent(narrow), -narrow(draws)),
        ("band", Constraint(band), Projection(band), (band(draws) <= 0).all(1).log()),
    ):
        x, seconds, worth = timed(model, SAMPLES, guidance)
        shifted = timed(model, SAMPLES, rival)[0]
        print(
            f"{name}, {job}: {errors(x, draws, log_weights)}, worth {worth:.0f}, time x "
            f"{seconds / plain:.1f}; rival {errors(shifted, draws, log_weights)}",
            flush=True,
        )


def exact(name: str) -> None:
    model, draw = getattr(laws, name)()
    compare(f"exact {name}", model, draw(5 * REFERENCE))


def learned(name: str, build: Callable[[], object]) -> None:
    truth = build()
    model = gd.ScoreModel(truth.domain)
    timed_fit(model, truth.sample(20_000, seed=0), steps=FIT_STEPS)
    compare(f"learned {name}", model, model.sample(REFERENCE, seed=1))


def mixture(domain: gd.Domain, kind: type = KernelMixture) -> object:
    centres = torch.randn(4, *domain.shape, generator=torch.Generator().manual_seed(0))
    return kind(domain, domain.project(centres), [0.15, 0.2, 0.3, 0.4], [1, 2, 3, 4])


def images() -> None:
    """16 x 16 Gaussian images, against the closed form."""
    covariance, pixels = laws.smooth_images(), torch.eye(256).view(256, 1, 16, 16).double()
    noise = torch.randn(8001, 256, generator=torch.Generator().manual_seed(0))
    data = (noise @ torch.linalg.cholesky(covariance).float().T).view(-1, 1, 16, 16)
    image, left, domain = data[0], torch.arange(16).expand(1, 16, 16) < 8, gd.Euclidean(1, 16, 16)
    halved = partial(avg_pool2d, kernel_size=2)
    known = gd.ScoreModel(
        domain, sde=gd.VarianceExploding(0.02, 60), network=laws.Gaussian(covariance)
    )
    unet = gd.ScoreModel(domain)
    timed_fit(unet, data[1:], steps=FIT_STEPS)
    jobs = {
        "inpainting": (Observed(image, left), pixels[:, left].T, image[left], 0),
        "super-resolution": (
            Observed(halved(image), operator=halved, noise=0.1),
            *(halved(pixels).flatten(1).T, halved(image).flatten(), 0.1),
        ),
    }
    for name, model, n in (("exact", known, 2000), ("learned", unet, 1000)):
        plain = timed(model, n, None)[1]
        for job, (guidance, *parts) in jobs.items():
            mean, std = laws.gaussian_posterior(covariance, *parts)
            x, seconds, _ = timed(model, n, guidance)
            x, free = x.flatten(1), std > 1e-3
            off, ratio = ((x.mean(0) - mean) / std)[free].abs(), (x.std(0) / std)[free]
            print(
                f"{name} {job}: mean off by {off.max():.2f} sd at worst, {off.mean():.2f} on "
                f"average; sd x {ratio.min():.2f} to {ratio.max():.2f}; "
                f"time x {seconds / plain:.1f}",
                flush=True,
            )


LEARNED = {
    "plane": lambda: mixture(gd.Euclidean(2)),
    "sphere": lambda: mixture(gd.Sphere(2)),
    "torus": lambda: mixture(gd.Torus(2)),
    "rotations": lambda: mixture(gd.Rotations()),
    "region": lambda: mixture(gd.Annulus(0.4, 1), Bumps),
    "mesh": lambda: mixture(shapes.icosphere(2), Bumps),
}
rows = {f"exact-{name}": partial(exact, name) for name in LEARNED}
rows |= {f"learned-{name}": partial(learned, name, build) for name, build in LEARNED.items()}
run_rows(__doc__, rows | {"images": images})
