"""A run that is stopped in any way goes on as if it had not been, and loses nothing."""

import errno
import os
import shutil
import signal
from pathlib import Path

import kinds
import numpy as np
import pytest
import torch
from kinds import same_weights
from truth import blobs, seeded

import geodiff as gd

FILE = "checkpoint.safetensors"


def stop_after(step, number=signal.SIGINT):
    return lambda history: history.steps[-1] >= step and signal.raise_signal(number)


def test_fifty_kills_change_no_bit(tmp_path):
    kills, in_mid_save = map(int, kinds.run_program("killed.py", tmp_path).split())
    assert kills >= 50
    assert in_mid_save >= 3


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("mesh", {"accumulate": 3}),
        ("implicit loss", {"accumulate": 9}),
        ("torus, classes", {}),
        ("network", {}),
        ("latent", {}),
    ],
)
def test_ctrl_c_saves_first_and_the_run_goes_on(kind, options, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        kinds.fit(kind, 33, checkpoint=tmp_path, callback=stop_after(1), **options)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    checks = []
    resumed = kinds.fit(kind, 33, checkpoint=tmp_path, callback=checks.append, **options)[0]
    assert len(checks) == 1
    assert same_weights(resumed, kinds.fit(kind, 33, **options)[0])


class Dropping(torch.nn.Sequential):
    def __init__(self):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            layers = torch.nn.Linear(5, 64), torch.nn.BatchNorm1d(64), torch.nn.Linear(64, 5)
        super().__init__(*layers[:2], torch.nn.Dropout(0.1), torch.nn.SiLU(), layers[2])

    def forward(self, x, sigma):
        return super().forward(x / (1 + sigma[:, None]))


def test_sigterm_saves_a_network_with_dropout_and_reaches_the_users_handler(tmp_path):
    data, heard = torch.randn(40, 5, generator=seeded()), []

    def fitted(**options):
        model = gd.ScoreModel(gd.Euclidean(5), network=Dropping())
        how = {"steps": 60, "batch_size": 16, "progress": False, "device": "cpu"}
        return model, gd.fit(model, data, **how, **options)

    usual = signal.signal(signal.SIGTERM, lambda *_: heard.append((tmp_path / FILE).exists()))
    try:
        _, history = fitted(checkpoint=tmp_path, callback=stop_after(1, signal.SIGTERM))
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert (heard, history.steps) == ([True], [25])
    (resumed, history), (unbroken, whole) = fitted(checkpoint=tmp_path), fitted()
    assert same_weights(resumed, unbroken)
    assert (history.steps, history.train_loss) == (whole.steps, whole.train_loss)


def test_a_run_that_blows_up_is_not_saved(tmp_path):
    model, data, _ = kinds.KINDS["sphere"]()
    how = kinds.OPTIONS | {"steps": 30}

    def poison(history):
        model.network.exit.bias.register_hook(lambda gradient: gradient * torch.nan)

    with pytest.raises(gd.DivergedError):
        gd.fit(model, data, checkpoint=gd.Checkpoint(tmp_path, every=0), callback=poison, **how)
    resumed = kinds.fit("sphere", 30, checkpoint=tmp_path)[0]
    assert same_weights(resumed, kinds.fit("sphere", 30)[0])


def test_a_finished_run_comes_back_at_once_and_can_be_lengthened(tmp_path):
    first, checks = kinds.fit("sphere", checkpoint=tmp_path, seed=None)[0], []
    assert same_weights(first, kinds.fit("sphere", checkpoint=tmp_path, seed=None)[0])
    kinds.fit("sphere", 9, checkpoint=tmp_path, seed=None, callback=checks.append)
    assert checks[0].steps == [4, 9]


def test_a_time_budget_counts_the_time_before_the_break(tmp_path):
    model, data, _ = kinds.KINDS["sphere"]()
    first = gd.fit(model, data, seconds=0.3, batch_size=4, checkpoint=tmp_path, progress=False)
    again = gd.fit(model, data, seconds=0.3, batch_size=4, checkpoint=tmp_path, progress=False)
    assert again.steps == first.steps


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"domain": gd.Sphere(2, 1 + 1e-6)}, "its domain differs"),
        ({"symmetry": gd.Flip()}, "its symmetry differs"),
        ({"nudge": 1e-5}, "its data"),
        ({"seed": 1}, "seed="),
    ],
)
def test_another_runs_checkpoint_is_refused_and_kept(change, message, tmp_path):
    data = kinds.fit("sphere", checkpoint=tmp_path)[1]
    before, parts = (tmp_path / FILE).read_bytes(), {"domain": gd.Sphere(2)} | change
    data[7, 0] += parts.pop("nudge", 0)
    seed, model = parts.pop("seed", 0), gd.ScoreModel(**parts, network=kinds.POINTS)
    with pytest.raises(ValueError, match=message):
        gd.fit(model, data, steps=4, seed=seed, checkpoint=tmp_path)
    assert (tmp_path / FILE).read_bytes() == before
    assert not model.calibrated


def test_other_images_and_a_damaged_file_are_refused(tmp_path):
    model = kinds.fit("tied", checkpoint=tmp_path)[0]
    with pytest.raises(ValueError, match="its data"):
        gd.fit(model, blobs(20, 1, 8, seed=5), steps=4, checkpoint=tmp_path)
    (tmp_path / FILE).write_bytes(b"half of a file")
    with pytest.raises(ValueError, match="truncated"):
        kinds.fit("tied", checkpoint=tmp_path)
    assert (tmp_path / FILE).read_bytes() == b"half of a file"


class Shaken(torch.utils.data.Dataset):
    """Mirrored, shifted and noisy at each reading, by a generator that no seed reaches."""

    def __init__(self, images):
        self.images, self.random = images, np.random.default_rng()

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.images[index].flip([2] * int(self.random.integers(2)))
        noise = torch.from_numpy(self.random.normal(0, 0.05, image.shape)).float()
        return image.roll(int(self.random.integers(3)), 1) + noise


def test_a_randomly_augmented_dataset_is_told_from_another_of_its_length(tmp_path):
    def fitted(seed):
        model, images = kinds.KINDS["tied"]()[0], Shaken(blobs(20, 1, 8, seed=seed))
        gd.fit(model, images, steps=2, checkpoint=tmp_path, **kinds.OPTIONS)
        return model

    first = fitted(0)
    assert all(same_weights(first, fitted(0)) for _ in range(3))
    before = (tmp_path / FILE).read_bytes()
    with pytest.raises(ValueError, match="its data differs"):
        fitted(1)
    assert (tmp_path / FILE).read_bytes() == before


def test_a_run_resumes_only_with_its_own_view_of_repeats(tmp_path):
    kinds.fit("sphere", checkpoint=tmp_path, recurring=True)
    with pytest.raises(ValueError, match="it has recurring=True"):
        kinds.fit("sphere", checkpoint=tmp_path)


def test_a_checkpoint_that_merged_no_copies_goes_on_so(tmp_path):
    data = kinds.KINDS["sphere"]()[1].repeat(2, 1)

    def fitted(steps, **options):
        model = kinds.KINDS["sphere"]()[0]
        gd.fit(model, data, steps=steps, **kinds.OPTIONS | options)
        return model

    shutil.copy(Path(__file__).parent / "data" / "repeats_checkpoint.safetensors", tmp_path / FILE)
    for _ in range(2):  # the second time, from the file that the first has written
        resumed = fitted(33, checkpoint=tmp_path).state_dict()
        unbroken = fitted(33, recurring=True).state_dict()
        torch.testing.assert_close(resumed, unbroken, atol=1e-3, rtol=1e-3)


def test_a_full_disk_leaves_the_last_checkpoint_and_the_trained_model(tmp_path, monkeypatch):
    def no_space(file):
        os.ftruncate(file, 100)
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill(history):
        monkeypatch.setattr(os, "fsync", no_space)

    with pytest.warns(UserWarning, match="No space left"):
        model = kinds.fit("sphere", 30, checkpoint=gd.Checkpoint(tmp_path, every=0), callback=fill)
    with pytest.raises(OSError, match="No space left"):
        kinds.fit("sphere", checkpoint=tmp_path / "new")
    monkeypatch.undo()
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == [FILE]
    assert same_weights(model[0], kinds.fit("sphere", 30)[0])
    assert same_weights(model[0], kinds.fit("sphere", 30, checkpoint=tmp_path)[0])


def test_a_checkpoint_of_format_1_goes_on(tmp_path):
    stored = Path(__file__).parent / "data"
    shutil.copy(stored / "format_1_checkpoint.safetensors", tmp_path / FILE)
    data = torch.arange(120.0).view(60, 2) % 7 / 4
    model = gd.ScoreModel(kinds.PLANE, network=kinds.POINTS)
    history = gd.fit(model, data, steps=40, batch_size=16, checkpoint=tmp_path, progress=False)
    assert history.steps == [25, 40]
    assert history.validation_loss[1] < 1.1 * history.validation_loss[0]


def test_two_processes_train_as_one_model(tmp_path):
    kinds.run_program("together.py", tmp_path, processes=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert not torch.equal(first.pop("first input"), second.pop("first input"))
    assert first.keys() > {*kinds.KINDS, ("interrupted", "left")}
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first["resumed"], first["unbroken"], rtol=0, atol=0)
    assert torch.equal(first["samples", True], first["samples", False])
    assert not torch.equal(
        first["sphere"]["network.exit.bias"], kinds.fit("sphere")[0].network.exit.bias
    )

    assert [path.name for path in (tmp_path / "left").iterdir()] == [FILE]
    checks = []
    kinds.fit("region", 70, checkpoint=tmp_path / "left", callback=checks.append)
    assert (len(checks), checks[0].steps) == (2, [25, 50, 70])


def test_every_kind_gives_the_same_samples_in_a_new_process(tmp_path):
    conditions, expected = {}, {}
    for kind in kinds.KINDS:
        model, _, conditions[kind] = kinds.fit(kind)
        model.save(tmp_path / f"{kind}.safetensors")
        expected[kind] = kinds.draw(model, conditions[kind])
    torch.save(conditions, tmp_path / "conditions.pt")
    kinds.run_program("reopened.py", tmp_path)
    torch.testing.assert_close(torch.load(tmp_path / "drawn.pt"), expected, rtol=0, atol=0)
