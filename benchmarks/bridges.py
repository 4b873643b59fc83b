"""Deblurring, CT to PET and retinal vessels, each beside a plain regression of the same size.

A regression trains on the loss that is reported, for as long as the bridge.
"""

import time
from functools import cache, partial
from typing import Any

import pairs
import torch
from common import OPTIONS, run_rows, timed_fit
from torch import Tensor
from torch.nn.functional import avg_pool2d

import geodiff as gd
from geodiff import metrics

ANY_SIZE = {"size": None}


def budget(multiple: float = 1) -> float:
    return multiple * (OPTIONS.seconds or 90)


def row(name: str, *figures: float) -> None:
    print(f"| {name} | " + " | ".join(f"{figure:.4g}" for figure in figures) + " |", flush=True)


def bridge(channels: int, kind: str = "ve", **options: Any) -> gd.ScoreModel:
    return gd.ScoreModel(gd.Euclidean(channels, 64, 64), sde=gd.Bridge(kind), **options)


@torch.no_grad()
def features_of(images: Tensor, extractor: Any) -> Tensor:
    return torch.cat([extractor(batch) for batch in images.split(32)])


class Deblurring:
    def __init__(self) -> None:
        self.train, self.held, (self.truth, self.blurred) = pairs.histology()
        self.group, self.network = gd.Dihedral(4), {"widths": (48, 64)}
        self.orbit = gd.groups.PixelAction(self.group, 64, 64).orbit
        # The slide has a grain that the features notice, so the reference is pooled over the group.
        self.extractors = [
            metrics.extractor("inception_v3", size=107),
            metrics.extractor("dinov2", size=70),
        ]
        pooled = self.orbit(self.truth).flatten(0, 1)
        self.references = [features_of(pooled, each) for each in self.extractors]
        self.shown = {"sharp": self.truth[::16]}
        print(
            f"| {len(self.truth)} patches | InceptionV3 | DINOv2 | L1 | SSIM | equivariance error |"
        )

    def rivals(self) -> None:
        self._report("bicubic", self.blurred[None])
        self._report("bicubic in 8 poses", self.orbit(self.blurred))
        self._report("training patches", self.train.targets[None, -len(self.truth) :])

    def bridge(self) -> None:
        model = self._trained(budget(5), network=self.network)
        samples = model.sample(8, condition=self.blurred, steps=10, seed=0)
        self._report("8 samples of each, 10 calls", samples)
        self._report("their mean", samples.mean(0, keepdim=True))
        self._judge("8 calls", model, steps=8)
        self._judge("20 calls", model, steps=20)
        self._judge("hybrid, 119 calls", model, sampler="hybrid", steps=40)

    def regression(self) -> None:
        model = bridge(3, symmetry=self.group, network=self.network | ANY_SIZE)
        predict = pairs.regress(model, *self.train, self.held, budget(5), pairs.l1_loss)
        self._report("regression", predict(self.blurred)[None])

    def small(self) -> None:
        # Trained with augmentation, the same weights are the plain and the frame-averaged bridge.
        small = {"widths": (24, 32)}
        model = self._trained(budget(), by="frames_at_sampling", network=small)
        self._judge("frame-averaged", model, steps=8)
        plain = bridge(3, network=small)
        plain.load_state_dict(model.state_dict())
        self._judge("plain", plain, steps=8)
        model = self._trained(budget(), kind="i2sb", by="augmentation", network=small)
        self._judge("I2SB", model, steps=8)

    def draw(self) -> None:
        gd.plot.images(self.shown).savefig("deblurring.png")

    def _trained(self, seconds: float, **options: Any) -> gd.ScoreModel:
        model, (targets, sources) = bridge(3, symmetry=self.group, **options), self.train
        timed_fit(model, targets, condition=sources, validation=self.held, seconds=seconds)
        return model

    def _judge(self, name: str, model: gd.ScoreModel, **how: Any) -> None:
        error = metrics.equivariance_error(model, self.group, condition=self.blurred[:1])
        self._report(name, model.sample(1, condition=self.blurred, seed=0, **how), error)

    def _report(self, name: str, sets: Tensor, *more: float) -> None:
        """For one or more answers to each patch, of which the first is compared with its truth."""
        sets = sets.clamp(0, 1)
        first, self.shown[name] = sets[0], sets[0, ::16]
        distances = [
            metrics.frechet_of_features(features_of(sets.flatten(0, 1), each), reference)
            for each, reference in zip(self.extractors, self.references, strict=True)
        ]
        row(name, *distances, metrics.l1(first, self.truth), metrics.ssim(first, self.truth), *more)


class Pet:
    def __init__(self) -> None:
        self.train, self.held, test = pairs.ct_and_pet()
        self.truth, self.ct = truth, ct = [each[::6] for each in test]
        self.inputs = ct, ct[torch.randperm(len(ct), generator=torch.Generator().manual_seed(0))]
        self.shown = {"CT": (ct + 1000) / 500, "PET": truth}
        print(f"| {len(ct)} slices | L1, SUV | the same with shuffled CTs | equivariance error |")

    def rivals(self) -> None:
        median = self.train.targets.median(0)[0]
        row("training median", metrics.l1(median.expand_as(self.truth), self.truth))

    def pixels(self) -> None:
        self._judge("pixels", bridge(1, symmetry=gd.Flip()), budget())

    def latents(self) -> None:
        parts = {"autoencoder": gd.nn.SmallAutoencoder(1), "network": {"self_conditioning": True}}
        model, (targets, sources) = bridge(1, symmetry=gd.Flip(), **parts), self.train
        options = {"condition": sources, "validation": self.held, "seconds": budget(0.5)}
        gd.fit_autoencoder(model, targets, progress=False, device="cpu", **options)
        self._judge("latents", model, budget(0.5))

    def regression(self) -> None:
        model = bridge(1, symmetry=gd.Flip(), network=ANY_SIZE)
        predict = pairs.regress(model, *self.train, self.held, budget(), pairs.l1_loss)
        self.shown["regression"] = predict(self.ct)
        row("regression", *(metrics.l1(predict(each), self.truth) for each in self.inputs))

    def draw(self) -> None:
        some = {name: each[::4] for name, each in self.shown.items()}
        gd.plot.images(some, span=(0, 4)).savefig("pet.png")

    def _judge(self, name: str, model: gd.ScoreModel, seconds: float) -> None:
        targets, sources = self.train
        timed_fit(model, targets, condition=sources, validation=self.held, seconds=seconds)
        draws = [model.sample(8, condition=each, steps=8, seed=0) for each in self.inputs]
        self.shown[name] = draws[0][0]
        errors = [metrics.l1(each.quantile(0.5, 0), self.truth) for each in draws]
        row(name, *errors, metrics.equivariance_error(model, condition=self.ct[:4]))


class Vessels:
    def __init__(self) -> None:
        train, self.held, (self.truth, self.photos) = pairs.retinas()
        self.crops = gd.images.Augmented(*train, crop=64, mirror=True, contrast=0.3)
        self.held_crops = gd.images.Augmented(*self.held, crop=64)
        self.options = {"symmetry": gd.Cyclic(4), "condition": gd.Image(3)}
        self.shown = {"photograph": self.photos, "mask": self.truth}
        print(f"| {len(self.truth)} eyes | Dice of one sample | sampling, s |")

    def rivals(self) -> None:
        """An adaptive threshold: vessels are darker in green than their surroundings."""

        def mask(photos: Tensor, side: int, gap: float) -> Tensor:
            green = photos[:, 1:2]
            lit = (photos[:, :1] > 0.08).float()  # the photograph is a disc on black
            around = (avg_pool2d(each, side, 1, side // 2) for each in (green * lit, lit))
            return lit * (green < (1 - gap) * torch.div(*around))

        def held_out_dice(settings: tuple[int, float]) -> float:
            return metrics.dice(mask(self.held.sources, *settings), self.held.targets)

        tried = [(side, gap) for side in (9, 17, 33) for gap in (0.02, 0.04, 0.06, 0.09, 0.13)]
        self._report("threshold", mask(self.photos, *max(tried, key=held_out_dice)))

    def network(self, by: str = "network") -> None:
        model = bridge(1, by=by, **self.options)
        timed_fit(model, self.crops, validation=self.held_crops, seconds=budget())
        started = time.perf_counter()
        masks = gd.images.translate(model, self.photos, steps=8, seed=0)
        self._report(by, masks, time.perf_counter() - started)

    def tied(self) -> None:
        self.network("tied")

    def frames(self) -> None:
        self.network("frames_at_sampling")

    def regression(self) -> None:
        model, held = bridge(1, network=ANY_SIZE, **self.options), (self.held_crops,)
        predict = pairs.regress(model, self.crops, None, held, budget(), pairs.dice_loss)
        self._report("regression", predict(self.photos))

    def draw(self) -> None:
        gd.plot.images(self.shown).savefig("vessels.png")

    def _report(self, name: str, masks: Tensor, *more: float) -> None:
        self.shown[name] = masks
        row(name, metrics.dice(masks, self.truth), *more)


@cache
def loaded(task: type) -> Any:
    return task()


def run(task: type, method: str) -> None:
    getattr(loaded(task), method)()
    loaded(task).draw()


def rows(methods: dict[type, list[str]]) -> dict[str, Any]:
    return {
        f"{task.__name__.lower()}-{method}": partial(run, task, method)
        for task, own in methods.items()
        for method in own
    }


TRAINED = {
    Deblurring: ["bridge", "regression", "small"],
    Pet: ["pixels", "latents", "regression"],
    Vessels: ["network", "tied", "frames", "regression"],
}

if __name__ == "__main__":
    run_rows(__doc__, rows({task: ["rivals"] for task in TRAINED}), rows(TRAINED))
