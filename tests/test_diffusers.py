"""diffusers' U-Nets, schedulers and autoencoders: each agrees with diffusers, or is refused."""

import copy

import diffusers
import pytest
import torch
from diffusers import DDIMScheduler, DDPMPipeline, DDPMScheduler, DPMSolverMultistepScheduler

import geodiff as gd
from geodiff.images import from_diffusers

# diffusers' schedulers hand tensors to NumPy in a way that it deprecates.
pytestmark = pytest.mark.filterwarnings("ignore:__array:DeprecationWarning")

SCHEDULERS = """DDPM DDPMParallel DDIM DDIMParallel PNDM EulerDiscrete EulerAncestralDiscrete
    HeunDiscrete LMSDiscrete KDPM2Discrete KDPM2AncestralDiscrete DPMSolverMultistep
    DPMSolverSinglestep DEISMultistep UniPCMultistep SASolver"""
DYNAMIC = {"thresholding": True, "sample_max_value": 3.0, "dynamic_thresholding_ratio": 0.8}
IDENTITY = {"class_embed_type": "identity", "time_embedding_dim": 6}
LEARNED = {"time_embedding_type": "learned", "num_train_timesteps": 1000}


def seeded(seed=5):
    return torch.Generator().manual_seed(seed)


def tiny_unet(**options):
    usual = {"sample_size": 8, "in_channels": 2, "out_channels": 2, "layers_per_block": 1}
    usual |= {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    usual |= {"block_out_channels": (8, 8), "norm_num_groups": 4}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return diffusers.UNet2DModel(**usual | options).eval()


@pytest.fixture(scope="module")
def unet():
    return tiny_unet()


@torch.no_grad()
def their_samples(predict, scheduler, steps, shape=(3, 2, 8, 8), **options):
    generator = seeded()
    x = torch.randn(shape, generator=generator)
    scheduler.set_timesteps(steps)
    for t in scheduler.timesteps:
        x = scheduler.step(predict(x, t), t, x, generator=generator, **options)[0]
    return x


def assert_same(ours, theirs):
    """Our images run from 0 to 1, and theirs from -1 to 1."""
    assert (2 * ours - 1 - theirs).abs().max() < 3e-4 * theirs.abs().max()


@pytest.mark.parametrize(
    ("sampler", "settings"),
    [
        ("ddim", {"clip_sample": False}),
        ("ddim", {"clip_sample_range": 0.7}),
        ("ddim", {"timestep_spacing": "trailing", "prediction_type": "v_prediction"}),
        ("ddim", {"beta_schedule": "scaled_linear", "steps_offset": 1, "clip_sample": False}),
        ("ddpm", {}),
        ("ddpm", {"clip_sample": False, "timestep_spacing": "linspace"}),
        ("ddpm", {"beta_schedule": "squaredcos_cap_v2", "prediction_type": "sample"}),
        ("ddpm", {"num_train_timesteps": 48, "timestep_spacing": "trailing"} | DYNAMIC),
        ("multistep", {}),
        ("multistep", {"timestep_spacing": "leading", "steps_offset": 1} | DYNAMIC),
    ],
    ids=str,
)
def test_samples_are_those_of_diffusers(sampler, settings):
    kinds = {"ddim": DDIMScheduler, "ddpm": DDPMScheduler, "multistep": DPMSolverMultistepScheduler}
    unet, scheduler = tiny_unet(), kinds[sampler](**settings)
    model = from_diffusers(DDPMPipeline(unet, scheduler))
    options = {"use_clipped_model_output": True} if sampler == "ddim" else {}
    theirs = their_samples(lambda x, t: unet(x, t).sample, scheduler, 10, **options)
    assert_same(model.sample(3, sampler=sampler, steps=10, seed=5), theirs)


@pytest.mark.parametrize("spacing", ["leading", "trailing", "linspace"])
@pytest.mark.parametrize("name", SCHEDULERS.split())
def test_each_scheduler_gives_its_noise_and_its_steps(name, spacing, unet):
    former = DDPMScheduler(
        timestep_spacing=spacing, steps_offset=1, beta_end=0.01, clip_sample=True
    )
    scheduler = getattr(diffusers, f"{name}Scheduler").from_config(former.config)
    schedule = from_diffusers(DDPMPipeline(unet, scheduler)).sde.schedule
    assert torch.allclose(schedule.sigmas.float(), (1 / scheduler.alphas_cumprod - 1).sqrt(), 2e-3)
    assert (schedule.clip == 1) == name.startswith(("DDPM", "DDIM", "Heun"))
    for count in (7, 10, 31):
        scheduler.set_timesteps(count)
        theirs = scheduler.timesteps.double()
        if name == "PNDM":  # its warm-up and the next two kinds also call between steps
            theirs = torch.tensor(scheduler._timesteps.copy()).flip(0)
        theirs = theirs[:: 2 if name.startswith(("Heun", "KDPM2")) else 1]
        ours = schedule.step_at(schedule.for_sampling(count))
        assert (ours - theirs).abs().max() <= (0.5 if "Discrete" in name else 0)


@pytest.mark.parametrize(
    "options",
    [
        LEARNED,
        {"center_input_sample": True, "flip_sin_to_cos": False, "freq_shift": 1, "dropout": 0.5},
        {"sample_size": (4, 6), "resnet_time_scale_shift": "scale_shift", "mid_block_type": None},
        {"down_block_types": ["AttnDownBlock2D"] * 2, "downsample_type": "resnet"},
    ],
    ids=str,
)
def test_unets_give_their_pipelines_images_and_gradients(options, tmp_path):
    pipeline = DDPMPipeline(tiny_unet(**options), DDPMScheduler())
    pipeline.set_progress_bar_config(disable=True)
    from_diffusers(pipeline).save(tmp_path / "model")
    model = gd.load(tmp_path / "model")
    theirs = pipeline(2, seeded(), num_inference_steps=4, output_type="np").images
    ours = model.sample(2, sampler="ddpm", steps=4, seed=5)
    assert_same(ours, 2 * torch.from_numpy(theirs).movedim(3, 1) - 1)
    assert model.sample(1, sampler="heun", steps=2).isfinite().all()  # between whole steps

    kept, x = pipeline.scheduler.alphas_cumprod[300], ours.clone().requires_grad_()
    sigma = (1 / kept - 1).sqrt() / 2
    expected = -pipeline.unet((2 * x - 1) * kept.sqrt(), 300).sample / sigma
    slopes = [
        torch.autograd.grad(s.square().sum(), x)[0] for s in (model.score(x, sigma), expected)
    ]
    assert (slopes[0] - slopes[1]).norm() < 1e-3 * slopes[1].norm()


def conditional_case(name, dropout):
    """A U-Net, a condition, its values, and the U-Net's calls with them and without."""
    labels, flag = torch.tensor([0, 1, 2]), torch.ones(3, 1) * bool(dropout)
    if name == "image":
        unet, values = (
            tiny_unet(in_channels=3 + bool(dropout)),
            torch.rand(3, 1, 8, 8, generator=seeded(1)),
        )
        extra = torch.cat([values, torch.ones_like(values)], 1)[:, : 1 + bool(dropout)]
        calls = [lambda x, t, c=c: unet(torch.cat([x, c], 1), t) for c in (extra, 0 * extra)]
        return unet, gd.Image(1, dropout=dropout), values, calls
    condition, values, given = gd.Classes(3, dropout=dropout), labels, (labels, 0 * labels + 3)
    if name in ("vector", "one-hot"):
        unet = truth = tiny_unet(**IDENTITY)
        features = torch.eye(3)
        if name == "vector":
            condition = gd.Vector(3, dropout=dropout)
            values = features = torch.randn(3, 3, generator=seeded(1))
        given = torch.cat([features, flag, torch.zeros(3, 2)], 1), torch.zeros(3, 6)
    elif name == "full table":
        unet = tiny_unet(num_class_embeds=3)
        truth, rows = copy.deepcopy(unet), [unet.class_embedding.weight, torch.zeros(1, 32)]
        truth.class_embedding = torch.nn.Embedding.from_pretrained(torch.cat(rows))
    else:
        options = {"num_class_embeds": 4} if name == "spare row" else {"class_embed_type": name}
        unet = truth = tiny_unet(**options)
    return unet, condition, values, [lambda x, t, c=c: truth(x, t, c) for c in given]


@pytest.mark.parametrize("dropout", [0.0, 0.3])
@pytest.mark.parametrize(
    "name", ["spare row", "full table", "timestep", "one-hot", "vector", "image"]
)
def test_conditions_reach_the_unet_and_guidance_leans_away_from_none(name, dropout, tmp_path):
    unet, condition, values, (given, hidden) = conditional_case(name, dropout)
    scheduler, strength = DDPMScheduler(clip_sample=False), 4.0 if dropout else 1.0
    from_diffusers(DDPMPipeline(unet, scheduler), condition=condition).save(tmp_path / "model")
    model, guidance = gd.load(tmp_path / "model"), strength if dropout else None
    ours = model.sample(condition=values, sampler="ddpm", steps=3, guidance=guidance, seed=5)
    assert_same(
        ours, their_samples(lambda *a: hidden(*a)[0].lerp(given(*a)[0], strength), scheduler, 3)
    )
    model.loss(ours.clamp(0, 1), condition=values, seed=0).backward()
    assert all(weights.grad is not None for weights in model.network.parameters())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_any_precision_samples_and_trains_and_leaves_the_pipeline_alone(dtype, tmp_path):
    pipeline = DDPMPipeline(tiny_unet().to(dtype).train(), DDPMScheduler())
    before = copy.deepcopy(pipeline.unet)
    model = from_diffusers(pipeline)
    if dtype != torch.float64:  # which draws other noise
        exact = copy.deepcopy(before).float()
        theirs = their_samples(lambda x, t: exact(x, t).sample, DDPMScheduler(), 4)
        assert_same(model.sample(3, sampler="ddpm", steps=4, seed=5), theirs)
    images = torch.rand(8, 2, 8, 8, generator=seeded())
    loss = model.loss(images, seed=0)
    gd.fit(model, images, steps=3, batch_size=8, progress=False)
    assert model.loss(images, seed=0) < loss
    model.save(tmp_path / "model")
    first, second = (m.sample(1, steps=2, seed=0) for m in (model, gd.load(tmp_path / "model")))
    assert torch.equal(first, second)
    assert pipeline.unet.training
    assert pipeline.unet.dtype == dtype
    assert all(map(torch.equal, pipeline.unet.parameters(), before.parameters()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_an_autoencoder_of_any_precision_gives_its_latents(dtype, tmp_path):
    vae = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=2).to(dtype)
    vae.save_pretrained(tmp_path)
    exact, x = copy.deepcopy(vae).float(), torch.rand(4, 3, 4, 4, generator=seeded())
    latents = exact.encode(x).latent_dist.mode()
    for ours in (
        gd.nn.PretrainedAutoencoder(tmp_path, torch_dtype=dtype),
        gd.nn.PretrainedAutoencoder(vae),
    ):
        assert torch.allclose(ours.encode(x), latents, atol=1e-4)
        assert torch.allclose(ours.decode(latents), exact.decode(latents).sample, atol=1e-4)
    model = gd.ScoreModel(gd.Euclidean(3, 4, 4), autoencoder=ours)
    gd.fit_autoencoder(model, x, steps=2, progress=False)
    assert not torch.allclose(ours.encode(x), latents, atol=1e-4)
    assert vae.dtype == dtype


def test_a_pretrained_denoiser_is_made_equivariant_and_is_saved_whole(tmp_path):
    pipeline = diffusers.DDPMPipeline(tiny_unet(num_class_embeds=3), diffusers.DDPMScheduler())
    pipeline.save_pretrained(tmp_path / "pipeline")
    model = gd.images.from_diffusers(tmp_path / "pipeline", symmetry=gd.Cyclic(4))
    assert gd.testing.check_equivariance(model, condition=1) < 1e-5
    with pytest.raises(AssertionError):
        gd.testing.check_equivariance(gd.images.from_diffusers(pipeline), gd.Flip(), condition=1)
    model.save(tmp_path / "model")
    first, second = (
        m.sample(condition=[0, 2], steps=2, seed=0) for m in (model, gd.load(tmp_path / "model"))
    )
    assert torch.equal(first, second)


@pytest.mark.parametrize(
    ("options", "condition", "message"),
    [
        ({"time_embedding_type": "fourier"}, None, "fourier"),
        (LEARNED | {"num_train_timesteps": 10}, None, "num_train_timesteps=10"),
        ({"sample_size": None}, None, "sample_size"),
        ({"sample_size": 7}, None, "divisible by 2"),
        ({"out_channels": 4}, None, "learned variance"),
        ({"in_channels": 3}, None, "in_channels=3"),
        ({"in_channels": 3}, gd.Image(1, dropout=0.1), "needs 4 and 2"),
        ({"in_channels": 3, "num_class_embeds": 3}, gd.Image(1), "no class or vector"),
        ({}, gd.Classes(3), "no class embedding"),
        ({"num_class_embeds": 3}, gd.Classes(4), "num_class_embeds=3"),
        ({"num_class_embeds": 3}, gd.Vector(3), r"Vector\(3"),
        ({"class_embed_type": "timestep"}, None, "'timestep'"),
        (IDENTITY, gd.Vector(6, dropout=0.1), "up to 6"),
        ({"down_block_types": ["DownEncoderBlock2D"] * 2}, None, "cannot run"),
    ],
)
def test_a_unet_that_cannot_serve_is_refused(options, condition, message):
    with pytest.raises(ValueError, match=message):
        from_diffusers(DDPMPipeline(tiny_unet(**options), DDPMScheduler()), condition=condition)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("DDPM", {"rescale_betas_zero_snr": True}),
        ("DDPM", {"beta_schedule": "sigmoid"}),
        ("DDPM", {"trained_betas": [0.1, 0.2]}),
        ("DPMSolverMultistep", {"use_flow_sigmas": True}),
        ("DPMSolverMultistep", {"use_karras_sigmas": True}),
        ("DPMSolverMultistep", {"prediction_type": "flow_prediction"}),
        ("EulerDiscrete", {"timestep_type": "continuous"}),
        *[(name, {}) for name in ("LCM", "CogVideoXDDIM", "ScoreSdeVe", "EDMEuler")],
    ],
    ids=str,
)
def test_a_scheduler_of_another_process_is_refused(name, settings, unet):
    scheduler = getattr(diffusers, f"{name}Scheduler")(**settings)
    with pytest.raises(ValueError, match=f"cannot follow.*{next(iter(settings), name)}"):
        from_diffusers(DDPMPipeline(unet, scheduler))


def test_other_misfits_are_refused(unet):
    with pytest.raises(TypeError, match="pipeline"):
        from_diffusers(unet)
    for domain, message in ((gd.Euclidean(2), "height"), (gd.Euclidean(3, 8, 8), "needs 3 and 3")):
        with pytest.raises(ValueError, match=message):
            gd.ScoreModel(domain, network=gd.nn.DiffusersDenoiser(unet, {}))
    with pytest.raises(ValueError, match="out_channels=1"):
        gd.nn.PretrainedAutoencoder({"out_channels": 1})


def test_a_checkpoint_whose_schedule_does_not_clip_resumes_from_its_own_file(unet, tmp_path):
    model = from_diffusers(DDPMPipeline(unet, DDPMScheduler(clip_sample=False)))
    stored = ["name", "steps", "discrete", "betas", "spacing", "offset"]
    assert list(model.sde.settings()["schedule"]) == stored
    images = torch.rand(8, 2, 8, 8, generator=seeded())
    gd.fit(model, images, steps=1, checkpoint=tmp_path, progress=False)
    resumed = gd.load(tmp_path / "checkpoint.safetensors")
    gd.fit(resumed, images, steps=2, checkpoint=tmp_path, progress=False)
    assert not all(map(torch.equal, resumed.parameters(), model.parameters()))


def test_a_stored_model_opens_though_it_could_no_longer_be_built(tmp_path):
    network = gd.nn.DiffusersDenoiser(tiny_unet(num_class_embeds=3), {"name": "linear"})
    parts = {"domain": gd.Euclidean(2, 8, 8), "network": network, "condition": gd.Vector(3)}
    with pytest.raises(ValueError, match="num_class_embeds"):
        gd.ScoreModel(**parts)
    network.stored = True
    models = [gd.ScoreModel(**parts)]
    models[0].save(tmp_path / "model")
    models.append(gd.load(tmp_path / "model"))
    assert torch.equal(*(each.sample(condition=[0, 1, 0], steps=2, seed=0) for each in models))


def test_a_pipeline_on_the_device_gives_a_model_there(unet, second_device):
    here, there = (
        from_diffusers(DDPMPipeline(copy.deepcopy(unet).to(place), DDPMScheduler()))
        for place in ("cpu", second_device)
    )
    assert there.sample(1, steps=2).device.type == second_device
    x = torch.rand(2, 2, 8, 8, generator=seeded())
    torch.testing.assert_close(there.score(x, 1.0), here.score(x, 1.0), atol=0.01, rtol=0.01)
