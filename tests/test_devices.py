"""Precision, compiling and accumulation; and with `--device cuda`, that a GPU agrees with a CPU."""

import copy

import kinds
import pytest
import torch
from truth import lopsided_sphere, quick_fit
from waits import HostWaits

import geodiff as gd


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_every_kind_trains_on_the_device_in_mixed_precision(kind, device):
    model, data, given = kinds.fit(kind, device=device, precision="bfloat16")
    samples = kinds.draw(model, given)
    assert (samples.device.type, samples.dtype) == (device, torch.float32)
    assert model.domain.contains(samples.cpu()).all()
    if kind != "latent":
        on_cpu, sigma = copy.deepcopy(model).cpu(), model.sigma_range[0] * 10
        expected = on_cpu.score(data, sigma, condition=given)
        with model.running(precision="bfloat16"):
            found = model.score(data, sigma, condition=given)
        assert 0 < (found - expected).norm() < 0.05 * expected.norm()


@pytest.mark.learning
@pytest.mark.parametrize("options", [{"precision": "bfloat16"}, {"accumulate": 2}], ids=str)
def test_a_density_is_still_learned(options, device):
    truth, model = lopsided_sphere(), gd.ScoreModel(gd.Sphere(2), network={"width": 32})
    quick_fit(model, truth.sample(5000, seed=0), 150, batch_size=256, device=device, **options)
    x = truth.sample(500, seed=1)
    assert (truth.log_prob(x) - model.log_prob(x, tolerance=0.05)).mean() < 0.3


def test_accumulation_gives_the_mean_gradient(device):
    sizes = []
    for accumulate in (1, 4):
        model, data, _ = kinds.KINDS["sphere"]()
        seen = []
        model.network.exit.bias.register_post_accumulate_grad_hook(
            lambda bias, seen=seen: seen.append(bias.grad.clone())
        )
        gd.fit(model, data, steps=1, accumulate=accumulate, device=device, progress=False)
        sizes.append(seen)
    assert len(sizes[1]) == 4
    assert torch.allclose(sizes[0][0], 4 * sizes[1][0])
    assert not torch.allclose(sizes[1][3], sizes[1][0])


def test_a_compiled_network_trains_alike_and_saves_under_its_own_names(device):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    plain = kinds.fit("sphere", device=device)[0]
    compiled = kinds.fit("sphere", device=device, compile={"backend": backend})[0]
    assert graphs
    torch.testing.assert_close(compiled.state_dict(), plain.state_dict())
    with pytest.raises(ValueError, match="differentiate twice"):
        kinds.fit("implicit loss", compile=True)


@pytest.mark.parametrize("kind", ["sphere", "torus, classes", "rotations", "frames", "SO2"])
def test_a_step_does_not_wait_for_the_device(kind, device):
    counts = []
    for steps in (2, 4):
        model, data, given = kinds.KINDS[kind]()
        with HostWaits() as waits:
            gd.fit(model, data, condition=given, steps=steps, device=device, progress=False)
            model.sample(2, condition=None if given is None else given[0], steps=steps)
        counts.append(waits.places)
    assert counts[1].total() <= counts[0].total(), counts[1] - counts[0]
