"""Bridges against the papers' formulas and a Gaussian pair; turned noise, latents and tiles."""

import math

import diffusers
import pytest
import torch
from torch import nn
from truth import blobs, seeded, shaken, untrained

import geodiff as gd
from geodiff.manifolds import State

KINDS = ["ve", "vp", "i2sb"]
SLOPE, SPREAD = -0.8, 0.5
SMALL = {"widths": (8, 8)}


class GaussianPair(nn.Module):
    """The exact sigma x score where x given y is N(SLOPE y, SPREAD^2)."""

    def forward(self, x, sigma, y):
        return (SLOPE * y - x) * (sigma / (SPREAD**2 + sigma**2))[:, None]


@pytest.mark.parametrize("kind", KINDS)
def test_the_marginals_and_the_drift_are_doobs(kind):
    """Equations 5 and 8 of Zhou et al., in the unpinned process's own signal and noise."""
    process = gd.Bridge(kind, strength=2.0).on(gd.Euclidean(1)).double()
    rho = torch.tensor([0.1, 0.9, 1.7], dtype=torch.float64, requires_grad=True)
    alpha, last = ((1 + rho**2).rsqrt(), 5**-0.5) if kind == "vp" else (rho**0, 1.0)
    ratio, x0, y = rho**2 / 4, 0.3, torch.full((3, 1), -1.1, dtype=torch.float64)
    t = rho / (1 - ratio).sqrt()
    mean = process.place(x0 + 0 * y, t, y)
    assert torch.allclose(mean[:, 0], ratio * alpha / last * y[:, 0] + alpha * (1 - ratio) * x0)
    assert torch.allclose(t * process.signal(t), alpha * rho * (1 - ratio).sqrt())

    speed, shrinking = (torch.autograd.grad(f.sum(), rho)[0] for f in (t, alpha.log()))
    x, squared = torch.full_like(rho, 0.7), 2 * rho * alpha**2
    pull = (alpha / last * y[:, 0] - x) / (alpha**2 * (4 - rho**2))
    assert torch.allclose(process.diffusion(t) ** 2 * speed, squared)
    drift = process.drift(State(x[:, None]), t, y)[:, 0]
    assert torch.allclose(drift * speed, shrinking * x + squared * pull)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("sampler", "steps"),
    [
        ("multistep_sde", 60),
        ("multistep", 60),
        ("hybrid", 100),
        ("ddpm", 400),
        ("ddim", 300),
        ("heun", 100),
        ("sde", 600),
    ],
)
def test_the_exact_denoiser_gives_the_conditional_law(kind, sampler, steps):
    model = gd.ScoreModel(gd.Euclidean(2), sde=gd.Bridge(kind), network=GaussianPair())
    y = torch.tensor([1.5, -0.5])
    samples = model.sample(4000, condition=y, sampler=sampler, steps=steps, seed=0)
    assert torch.allclose(samples.mean(0), SLOPE * y, atol=0.07)
    assert samples.std(0).mean() == pytest.approx(SPREAD, 0.04)


@pytest.mark.parametrize("kind", KINDS)
def test_the_likelihood_is_the_conditional_one(kind):
    model = gd.ScoreModel(gd.Euclidean(1), sde=gd.Bridge(kind), network=GaussianPair())
    x = torch.linspace(-1, 0.5, 7)[:, None]
    exact = torch.distributions.Normal(SLOPE * 0.3, SPREAD).log_prob(x[:, 0])
    assert torch.allclose(model.log_prob(x, condition=[0.3], tolerance=1e-3), exact, atol=0.05)


@pytest.mark.learning
@pytest.mark.parametrize("kind", KINDS)
def test_it_learns_to_translate_between_channels_and_units(kind):
    def pair(n, seed):
        source = blobs(n, 2, 8, seed)
        return 2000 * source - 1000, 5 + 10 * source[:, :1] * (1 - source[:, 1:])

    (sources, targets), (unseen, truth) = pair(200, 0), pair(16, 1)
    options = {"sde": gd.Bridge(kind), "condition": gd.Image(2), "network": SMALL}
    model = gd.ScoreModel(gd.Euclidean(1, 8, 8), **options)
    gd.fit(model, targets, condition=sources, steps=100, batch_size=16, progress=False)
    error = (model.sample(condition=unseen, seed=0) - truth).abs().mean()
    assert error < 0.3 * (truth - truth.mean()).abs().mean()


@pytest.fixture(scope="module")
def autoencoder():
    own, images = gd.nn.SmallAutoencoder(1, factor=2, width=16), blobs(64, 1, 8)
    model = gd.ScoreModel(gd.Euclidean(1, 8, 8), symmetry=gd.Dihedral(4), autoencoder=own)
    gd.fit_autoencoder(model, images, steps=150, learning_rate=0.01, progress=False)
    return own


def latent_model(autoencoder, **options):
    options = {"symmetry": gd.Dihedral(4)} | options
    model = gd.ScoreModel(
        gd.Euclidean(1, 8, 8), sde=gd.Bridge(), autoencoder=autoencoder, **options
    )
    x, y = 7 * blobs(64, 1, 8), blobs(64, 1, 8, seed=1) - 3
    gd.fit_autoencoder(model, x, condition=y, steps=2, progress=False)
    gd.fit(model, x, condition=y, steps=3, progress=False)
    return model


@pytest.mark.parametrize("case", ["network", "frames", "self_conditioning", "latent"])
def test_stochastic_samples_turn_with_the_condition(case, autoencoder, tmp_path):
    network = SMALL | {"self_conditioning": case in ("self_conditioning", "latent")}
    options = {
        "symmetry": gd.Dihedral(4),
        "by": "frames" if case == "frames" else None,
        "network": network,
    }
    if case == "latent":
        model = latent_model(autoencoder, **options)
    else:
        model = gd.ScoreModel(gd.Euclidean(1, 8, 8), sde=gd.Bridge(), **options)
    shaken(model.network)
    model.save(tmp_path / "model")
    y, loaded = torch.rand(2, 1, 8, 8, generator=seeded()) - 3, gd.load(tmp_path / "model")
    sample = model.sample(condition=y, seed=0)
    assert (sample - model.sample(condition=y, seed=1)).abs().max() > 0.01
    for turn in (lambda x: x.rot90(1, (2, 3)), lambda x: x.flip(3)):
        assert (loaded.sample(condition=turn(y), seed=0) - turn(sample)).abs().max() < 1e-4
    assert gd.metrics.equivariance_error(model, condition=y, steps=3) < 1e-4


def test_a_plain_bridge_does_not_turn_and_a_symmetric_condition_gets_every_pose():
    plain = untrained(gd.Euclidean(1, 4, 4), sde=gd.Bridge())
    assert gd.metrics.equivariance_error(plain, gd.Flip(), condition=blobs(1, 1, 4), steps=3) > 0.1
    model = shaken(
        gd.ScoreModel(gd.Euclidean(1, 4, 4), sde=gd.Bridge(), symmetry=gd.Flip(), network=SMALL)
    )
    samples = model.sample(1000, condition=torch.ones(1, 4, 4), steps=4, seed=0)
    lopsided = samples - samples.flip(3)
    assert lopsided.mean(0).abs().max() < 4.5 * lopsided.std() / math.sqrt(1000)


@pytest.mark.learning(raises=ValueError)  # an untrained autoencoder is refused
def test_latents_give_images_back_in_their_own_units(autoencoder):
    model, x = latent_model(autoencoder, network=SMALL), 7 * blobs(8, 1, 8, seed=3)
    assert (model.latents.decode(model.latents.encode(x)) - x).norm() < 0.25 * x.norm()
    with pytest.raises(ValueError, match="no likelihood"):
        model.log_prob(x, condition=x)
    with pytest.raises(ValueError, match="build a new one"):
        gd.fit_autoencoder(model, x, condition=x)


def test_a_pretrained_autoencoder_is_symmetrised_tuned_and_saved(tmp_path):
    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 2,
        "up_block_types": ["UpDecoderBlock2D"] * 2,
    }
    with torch.random.fork_rng():
        torch.manual_seed(0)
        diffusers.AutoencoderKL(
            **blocks, block_out_channels=(8, 8), norm_num_groups=2
        ).save_pretrained(tmp_path)
    autoencoder, x = gd.nn.PretrainedAutoencoder(tmp_path), blobs(32, 1, 8)
    model = gd.ScoreModel(
        gd.Euclidean(1, 8, 8), symmetry=gd.Flip(), autoencoder=autoencoder, network=SMALL
    )
    with pytest.raises(ValueError, match="fit_autoencoder"):
        gd.fit(model, x, steps=1)
    gd.fit_autoencoder(model, x, steps=80, batch_size=4, learning_rate=0.02, progress=False)
    gd.fit(model, x, steps=2, progress=False)
    assert torch.allclose(
        model.latents.encode(x.flip(3)), model.latents.encode(x).flip(3), atol=1e-5
    )
    model.save(tmp_path / "model")
    assert torch.equal(gd.load(tmp_path / "model").sample(2, seed=0), model.sample(2, seed=0))


def test_tiles_cover_a_large_image_and_turn_with_it():
    sources = blobs(200, 1, 8) + 0.2 * torch.rand(200, 1, 8, 8, generator=seeded())
    model = gd.ScoreModel(
        gd.Euclidean(1, 8, 8), sde=gd.Bridge(), symmetry=gd.Cyclic(4), network=SMALL
    )
    gd.fit(model, 3 - 2 * sources, condition=sources, steps=10, progress=False)
    for size in ((19, 19), (11, 26)):
        large = torch.rand(2, 1, *size, generator=seeded())
        result = gd.images.translate(model, large, seed=0, steps=5)
        assert (result - (3 - 2 * large)).abs().max() < 0.1
        for k in (1, 2, 3):
            turned = gd.images.translate(model, large.rot90(k, (2, 3)), seed=0, steps=5)
            assert (turned - result.rot90(k, (2, 3))).abs().max() < 1e-4
    with pytest.raises(ValueError, match="at least 8 x 8"):
        gd.images.translate(model, large[..., :7, :])


def test_latent_tiles_keep_the_whole_group_on_a_long_image(autoencoder):
    x = blobs(64, 1, 8)
    model = gd.ScoreModel(
        gd.Euclidean(1, 8, 8),
        sde=gd.Bridge(),
        symmetry=gd.Dihedral(4),
        by="augmentation",
        autoencoder=autoencoder,
        network=SMALL,
    )
    gd.fit(model, x, condition=x, steps=1, progress=False)
    long = torch.cat([x[:4], x[4:8]], 3)
    assert (gd.images.translate(model, long, seed=0, steps=4) - long).norm() < 0.3 * long.norm()


def test_one_tile_is_the_model_itself(autoencoder):
    options = {"condition": gd.Image(dropout=0.2), "network": SMALL | {"self_conditioning": True}}
    for model in (
        latent_model(autoencoder, **options),
        gd.ScoreModel(gd.Euclidean(1, 8, 8), **options),
    ):
        shaken(model.network)
        y, how = blobs(2, 1, 8) - 3, {"seed": 0, "steps": 4, "guidance": 2}
        assert torch.allclose(
            gd.images.translate(model, y, 3, **how), model.sample(3, condition=y, **how), atol=1e-3
        )


def test_the_dice_term_vanishes_only_for_the_right_mask():
    class Fixed(nn.Module):
        def forward(self, x, sigma):
            return (answer - x) / sigma.view(-1, 1, 1, 1)

    mask, terms = (blobs(4, 1, 16) > 0.5).float(), []
    for answer in (mask, 0 * mask):  # noqa: B007
        losses = [
            gd.ScoreModel(
                gd.Euclidean(1, 16, 16), sde=gd.Brownian(0.09, 0.1), network=Fixed(), loss=loss
            ).loss(mask, seed=0)
            for loss in (gd.DiceScoreMatching(2), gd.DenoisingScoreMatching())
        ]
        terms.append(float(losses[0] - losses[1]))
    assert terms == pytest.approx([0, 2], abs=0.25)


@pytest.mark.parametrize(
    ("domain", "options", "message"),
    [
        (gd.Sphere(2), {}, "needs a condition"),
        (gd.Euclidean(2), {"condition": gd.Classes(2)}, "needs a condition"),
        (gd.Box(0, 1, shape=(1, 4, 4)), {}, "flat space"),
        (
            gd.Euclidean(1, 4, 4),
            {"condition": gd.Image(turns=False), "symmetry": gd.Flip()},
            "turns",
        ),
        (gd.Euclidean(1, 4, 4), {"network": gd.nn.UNet(1)}, "condition_channels"),
        (gd.Euclidean(1, 6, 6), {"autoencoder": gd.nn.SmallAutoencoder(1)}, "divisible by 4"),
        (gd.Euclidean(3, 8, 8), {"autoencoder": gd.nn.SmallAutoencoder(1)}, "channels"),
    ],
)
def test_what_cannot_be_bridged_is_refused(domain, options, message):
    with pytest.raises(ValueError, match=message):
        gd.ScoreModel(domain, sde=gd.Bridge(), **options)
