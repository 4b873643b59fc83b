"""Rotated MNIST against diffusers: time to a Frechet distance, and sampling at that distance."""

import argparse
import time
from collections.abc import Callable

from common import print_machine, timed_fit
from diffusers import DDPMPipeline, DDPMScheduler
from digits import digit_classifier, rotated_mnist, sample_diffusers, train_diffusers
from torch import Tensor

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=900, help="diffusers' time to train")
parser.add_argument("--samples", type=int, default=500)
arguments = parser.parse_args()

print_machine()
(train, _), (test, _), classifier = (
    rotated_mnist("train"),
    rotated_mnist("test"),
    digit_classifier(),
)
group, n, shown = gd.Cyclic(4), arguments.samples, {}


def report(name: str, draw: Callable[[], Tensor]) -> None:
    started = time.perf_counter()
    shown[name] = samples = draw()
    seconds = time.perf_counter() - started
    distance = gd.metrics.frechet(samples, test, classifier[:-1], symmetry=group)
    sure = (classifier(samples.clamp(0, 1)).softmax(1).amax(1) > 0.9).float().mean()
    title = name.replace("\n", ", ")
    print(f"{title}: distance {distance:.1f}, {sure:.0%} read surely, {seconds:.1f} s", flush=True)


report("data", lambda: train[:n])
ddim = train_diffusers(train, arguments.seconds)
ddpm = DDPMPipeline(ddim.unet, DDPMScheduler.from_config(ddim.scheduler.config))
report("diffusers\nDDIM 50", lambda: sample_diffusers(ddim, n))
report("diffusers\nDDPM 50", lambda: sample_diffusers(ddpm, n))
for parts in (16, 2):
    model = gd.ScoreModel(gd.Euclidean(1, 28, 28), symmetry=group)
    timed_fit(model, train, seconds=arguments.seconds / parts)
    report(f"1/{parts} time\ndefault", lambda: model.sample(n, seed=0))  # noqa: B023
    report(f"1/{parts} time\n8 steps", lambda: model.sample(n, steps=8, seed=0))  # noqa: B023
gd.plot.images(shown, columns=16).savefig("against_diffusers.png")
