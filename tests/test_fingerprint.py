"""A part that is the user's own code must behave as the saved one did, to load or to resume."""

import copy

import pytest
import torch
from kinds import OPTIONS, PICTURES, PIXELS, PLANE, POINTS, same_weights
from test_storage import rewrite
from truth import blobs, seeded

import geodiff as gd
from geodiff.manifolds import State
from geodiff.planning import Planner, Scene

DATA = 0.3 * torch.randn(40, 2, generator=seeded())


class Net(torch.nn.Linear):
    def __init__(self, activation=torch.tanh):
        super().__init__(2, 2)
        self.activation = activation

    def forward(self, x, sigma, *condition):
        return self.activation(super().forward(x))


class Tilted(gd.Condition):
    size = 1

    def __init__(self, power):
        super().__init__()
        self.power = power

    def check(self, values, name):
        return values, values.shape[:1]

    def encode(self, rows):
        return rows.sum(1, keepdim=True) ** self.power

    def settings(self):
        return {}


class Turns(gd.Cyclic):
    pass


class Power(gd.Loss):
    def __init__(self, power):
        self.power = power

    def __call__(self, process, field, x0, t, noise, condition, blur):
        state, target, weight = process.perturb(x0, t, noise, condition, blur)
        return ((field(state, t, condition) - target).norm(dim=1) * weight.sqrt()) ** self.power


class Weighted(gd.Euclidean):
    def __init__(self, weight):
        super().__init__(2)
        self.weight = weight

    def inner(self, x, u, v=None, *, keepdim=False):
        return self.weight * super().inner(x, u, v, keepdim=keepdim)


class Shuffle(gd.nn.Autoencoder):
    channels, latent_channels, factor = 1, 4, 2

    def __init__(self, sign):
        super().__init__()
        self.gain, self.sign = torch.nn.Parameter(torch.ones(())), sign

    def encode(self, images):
        return self.sign * self.gain * torch.pixel_unshuffle(images, 2)

    def decode(self, latents):
        return self.sign * torch.pixel_shuffle(latents, 2) / self.gain


def walk(other):
    def stop_short(domain, state, v):
        return State(domain.project(state.x + (0.5 if other else 1) * v))

    return gd.RandomWalk(sigma_max=0.3, steps=2, stop_early=False, reflection=stop_short)


CASES = {
    "drift": ("sde", lambda other: gd.SDE(lambda x, t: -(5 + other / 10) * x, 10**0.5, steps=8)),
    "diffusion": ("sde", lambda other: gd.SDE(lambda x, t: -5 * x, 10**0.5 + other / 10, steps=8)),
    "reflection": ("sde", walk),
    "network": ("network", lambda other: Net(torch.sigmoid if other else torch.tanh)),
    "wrapped": ("network", lambda other: gd.nn.Preconditioned(Net(), ("karras", "data")[other])),
    "condition": ("condition", lambda other: Tilted(1 + other)),
    "group": ("symmetry", lambda other: Turns(3 + other)),
    "loss": ("loss", lambda other: Power(2 - other)),
    "domain": ("domain", lambda other: Weighted(1 + other)),
    "autoencoder": ("autoencoder", lambda other: Shuffle(1 - 2 * other)),
}


def built(case, other=False):
    role, part = CASES[case]
    usual = {"domain": gd.Ball(2, 1.2) if case == "reflection" else PLANE, "network": POINTS}
    usual = {"domain": PICTURES, "network": PIXELS} if role == "autoencoder" else usual
    return gd.ScoreModel(**usual | {role: part(other)})


def fit(model, folder, steps=2):
    data, given = blobs(20, 1, 8) if model.latents else DATA, DATA if model.condition else None
    return gd.fit(model, data, condition=given, steps=steps, checkpoint=folder, **OPTIONS)


@pytest.mark.parametrize("case", CASES)
def test_a_part_that_behaves_differently_is_refused_and_nothing_changes(case, tmp_path):
    (role, part), model = CASES[case], built(case)
    fit(model, tmp_path)
    model.save(tmp_path / "model")
    gd.load(tmp_path / "model", **{role: part(False)}).save(tmp_path / "again")
    refusal = f"this {role} is not the one that was saved"
    for path in list(tmp_path.iterdir()):
        assert same_weights(gd.load(path, **{role: part(False)}), model)
        with pytest.raises(ValueError, match=refusal):
            gd.load(path, **{role: part(True)})
        gd.load(path, **{role: part(True)}, verify=False)

    other, stored = built(case, other=True), (tmp_path / "checkpoint.safetensors").read_bytes()
    before = copy.deepcopy(other)
    with pytest.raises(ValueError, match=f"from another run: {refusal}"):
        fit(other, tmp_path, 4)
    assert same_weights(other, before)
    assert (tmp_path / "checkpoint.safetensors").read_bytes() == stored
    assert fit(built(case), tmp_path, 4).steps == [2, 4]


def test_a_refused_network_keeps_its_weights_and_precision(tmp_path):
    built("network").double().save(tmp_path / "model")
    other = Net(torch.sigmoid)
    before = copy.deepcopy(other.state_dict())
    with pytest.raises(ValueError, match="its output differs"):
        gd.load(tmp_path / "model", network=other)
    torch.testing.assert_close(other.state_dict(), before, rtol=0, atol=0)


def test_rounding_and_torchs_own_randomness_are_no_difference(tmp_path):
    def noisy(x):
        return x + torch.randn_like(x)

    def another_stream(x):
        return x + torch.randn_like(x).flip(0)

    for saved, given in [(torch.tanh, lambda x: x.half().tanh().float()), (noisy, another_stream)]:
        model = gd.ScoreModel(PLANE, network=Net(saved))
        state = torch.get_rng_state()
        model.save(tmp_path / "model")
        assert torch.equal(torch.get_rng_state(), state)
        assert same_weights(gd.load(tmp_path / "model", network=Net(given)), model)


def test_a_network_that_fails_is_saved_and_is_refused_only_on_the_same_device(tmp_path):
    path, broken = tmp_path / "model", Net(None)
    gd.ScoreModel(PLANE, network=broken).save(path)
    assert torch.equal(gd.load(path, network=Net()).network.weight, broken.weight)
    built("network").save(path)
    with pytest.raises(ValueError, match="its output fails"):
        gd.load(path, network=broken)
    rewrite(path, lambda description: description["parts"]["probes"].update(device="cuda"))
    gd.load(path, network=broken)


def test_a_file_with_no_probes_is_checked_by_the_name_of_the_class(tmp_path):
    model, path = built("network"), tmp_path / "model"
    gd.storage.write(path, model.parts(), model.state_dict())
    assert same_weights(gd.load(path, network=Net()), model)
    with pytest.raises(ValueError, match="its network is a Net, not a Linear"):
        gd.load(path, network=torch.nn.Linear(2, 2))


def test_a_checkpoint_with_weights_of_other_shapes_is_refused(tmp_path):
    fit(built("network"), tmp_path)
    other = built("network")
    other.network.bias = torch.nn.Parameter(torch.zeros(1))
    before = copy.deepcopy(other)
    with pytest.raises(ValueError, match="shapes differ"):
        fit(other, tmp_path)
    assert same_weights(other, before)


def test_a_planners_own_network_is_checked(tmp_path):
    Planner(Scene.example(), network=Net()).save(tmp_path / "planner")
    gd.load(tmp_path / "planner", network=Net())
    with pytest.raises(ValueError, match="this network is not the one"):
        gd.load(tmp_path / "planner", network=Net(torch.sigmoid))
