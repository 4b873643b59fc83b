"""Deblurring, CT to PET and retinal vessels, each beside a plain regression of the same size."""

import argparse
import time
from typing import Any

import pairs
import torch
from common import print_machine, timed_fit
from torch import Tensor

import geodiff as gd
from geodiff import metrics

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tasks", nargs="+", choices=["deblurring", "pet", "vessels"])
parser.add_argument("--seconds", type=float, default=90, help="to train a model")
arguments = parser.parse_args()
SECONDS, ANY_SIZE = arguments.seconds, {"size": None}


def row(name: str, *figures: float) -> None:
    print(f"| {name} | " + " | ".join(f"{figure:.4g}" for figure in figures) + " |", flush=True)


def bridge(channels: int, kind: str = "ve", **options: Any) -> gd.ScoreModel:
    return gd.ScoreModel(gd.Euclidean(channels, 64, 64), sde=gd.Bridge(kind), **options)


@torch.no_grad()
def features_of(images: Tensor, extractor: Any) -> Tensor:
    return torch.cat([extractor(batch) for batch in images.split(32)])


def deblurring() -> None:
    train, held, (truth, blurred) = pairs.histology()
    group, shown = gd.Dihedral(4), {}
    orbit = gd.groups.PixelAction(group, 64, 64).orbit
    # The slide has a grain that the features notice, so the reference is pooled over the group.
    extractors = [metrics.extractor("inception_v3", size=107), metrics.extractor("dinov2", size=70)]
    references = [features_of(orbit(truth).flatten(0, 1), each) for each in extractors]

    def report(name: str, sets: Tensor, *more: float) -> None:
        """For one or more answers to each patch, of which the first is compared with its truth."""
        sets = sets.clamp(0, 1)
        shown[name] = first = sets[0]
        distances = [
            metrics.frechet_of_features(features_of(sets.flatten(0, 1), each), reference)
            for each, reference in zip(extractors, references, strict=True)
        ]
        row(name, *distances, metrics.l1(first, truth), metrics.ssim(first, truth), *more)

    def trained(seconds: float, **options: Any) -> gd.ScoreModel:
        model = bridge(3, **options)
        timed_fit(model, train.targets, condition=train.sources, validation=held, seconds=seconds)
        return model

    def judge(name: str, model: gd.ScoreModel, **how: Any) -> None:
        error = metrics.equivariance_error(model, group, condition=blurred[:1])
        report(name, model.sample(1, condition=blurred, seed=0, **how), error)

    print(f"| {len(truth)} patches | InceptionV3 | DINOv2 | L1 | SSIM | equivariance error |")
    report("bicubic", blurred[None])
    report("bicubic in 8 poses", orbit(blurred))
    report("training patches", train.targets[None, -len(truth) :])
    shallow = {"widths": (48, 64)}
    model = trained(5 * SECONDS, symmetry=group, network=shallow)
    samples = model.sample(8, condition=blurred, steps=10, seed=0)
    report("8 samples of each, 10 calls", samples)
    report("their mean", samples.mean(0, keepdim=True))
    judge("8 calls", model, steps=8)
    judge("20 calls", model, steps=20)
    judge("hybrid, 119 calls", model, sampler="hybrid", steps=40)
    plain = bridge(3, symmetry=group, network=shallow | ANY_SIZE)
    report("regression", pairs.regress(plain, *train, held, SECONDS)(blurred)[None])

    # Trained with augmentation, the same weights are the plain bridge and the frame-averaged one.
    small = {"widths": (24, 32)}
    model = trained(SECONDS, symmetry=group, by="frames_at_sampling", network=small)
    judge("frame-averaged", model, steps=8)
    plain = bridge(3, network=small)
    plain.load_state_dict(model.state_dict())
    judge("plain", plain, steps=8)
    model = trained(SECONDS, kind="i2sb", symmetry=group, by="augmentation", network=small)
    judge("I2SB", model, steps=8)
    names = ["bicubic", "20 calls", "their mean", "regression", "plain", "I2SB"]
    rows = {name: shown[name][::16] for name in names} | {"sharp": truth[::16]}
    gd.plot.images(rows).savefig("deblurring.png")


def pet() -> None:
    train, held, test = pairs.ct_and_pet()
    (truth, ct), group = (each[::6] for each in test), gd.Flip()
    shuffled = ct[torch.randperm(len(ct), generator=torch.Generator().manual_seed(0))]
    shown = {"CT": (ct + 1000) / 500}
    print(f"| {len(ct)} slices | L1, SUV | the same with shuffled CTs | equivariance error |")
    row("training median", metrics.l1(train.targets.median(0)[0].expand_as(truth), truth))
    for name, autoencoder in (("pixels", None), ("latents", gd.nn.SmallAutoencoder(1))):
        network = {"self_conditioning": True} if autoencoder else {}
        model = bridge(1, symmetry=group, autoencoder=autoencoder, network=network)
        options = {"condition": train.sources, "validation": held}
        options["seconds"] = SECONDS / (2 if autoencoder else 1)
        if autoencoder:
            gd.fit_autoencoder(model, train.targets, progress=False, device="cpu", **options)
        timed_fit(model, train.targets, **options)
        draws = [model.sample(8, condition=each, steps=8, seed=0) for each in (ct, shuffled)]
        shown[name] = draws[0][0]
        errors = [metrics.l1(each.quantile(0.5, 0), truth) for each in draws]
        row(name, *errors, metrics.equivariance_error(model, condition=ct[:4]))
    regression = pairs.regress(bridge(1, symmetry=group, network=ANY_SIZE), *train, held, SECONDS)
    row("regression", *(metrics.l1(regression(each), truth) for each in (ct, shuffled)))
    shown |= {"regression": regression(ct), "PET": truth}
    gd.plot.images({name: each[::4] for name, each in shown.items()}, span=(0, 4)).savefig(
        "pet.png"
    )


def vessels() -> None:
    train, held, (truth, photos) = pairs.retinas()
    crops = gd.images.Augmented(*train, crop=64, mirror=True, contrast=0.3)
    held_out, shown = gd.images.Augmented(*held, crop=64), {"photograph": photos}
    options = {"symmetry": gd.Cyclic(4), "condition": gd.Image(3)}
    print(f"| {len(truth)} eyes | Dice of one sample | sampling, s |")
    for by in ("network", "tied", "frames_at_sampling"):
        model = bridge(1, by=by, **options)
        timed_fit(model, crops, validation=held_out, seconds=SECONDS)
        started = time.perf_counter()
        shown[by] = gd.images.translate(model, photos, steps=8, seed=0)
        row(by, metrics.dice(shown[by], truth), time.perf_counter() - started)
    model = bridge(1, network=ANY_SIZE, **options)
    shown["regression"] = pairs.regress(model, crops, None, (held_out,), SECONDS)(photos)
    row("regression", metrics.dice(shown["regression"], truth))
    gd.plot.images(shown | {"mask": truth}).savefig("vessels.png")


print_machine()
for task in arguments.tasks:
    globals()[task]()
