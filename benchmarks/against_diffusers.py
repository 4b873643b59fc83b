"""Rotated MNIST against diffusers: time to a Frechet distance, and sampling at equal network calls.

`--seconds` is diffusers' time to train. geodiff gets a sixteenth of it, and a half.
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import product

from common import OPTIONS, run_rows, timed_fit
from diffusers import DDPMPipeline, DDPMScheduler
from digits import (
    digit_classifier,
    rotated_mnist,
    sample_diffusers,
    train_diffusers,
    with_dpm_solver,
)
from torch import Tensor

import geodiff as gd

SECONDS, SAMPLES, FEW_CALLS = 900, 500, 8
(train, _), (test, _) = rotated_mnist("train"), rotated_mnist("test")
classifier, group, shown = digit_classifier(), gd.Cyclic(4), {}


def report(name: str, draw: Callable[[], Tensor]) -> None:
    started = time.perf_counter()
    shown[name] = samples = draw()
    seconds = time.perf_counter() - started
    distance = gd.metrics.frechet(samples, test, classifier[:-1], symmetry=group)
    sure = (classifier(samples.clamp(0, 1)).softmax(1).amax(1) > 0.9).float().mean()
    title = name.replace("\n", ", ")
    print(f"{title}: distance {distance:.1f}, {sure:.0%} read surely, {seconds:.1f} s", flush=True)


def new_model() -> gd.ScoreModel:
    return gd.ScoreModel(gd.Euclidean(1, 28, 28), symmetry=group)


def untrained() -> gd.ScoreModel:
    model = new_model()
    model.calibrate(train)
    return model


def default_calls(model: gd.ScoreModel) -> int:
    calls = []
    with model.network.register_forward_hook(lambda *_: calls.append(None)):
        model.sample(1, seed=0)
    return len(calls)


def rivals() -> None:
    report("data", lambda: train[:SAMPLES])
    report("untrained", partial(untrained().sample, SAMPLES, seed=0))


def peer() -> None:
    ddim = train_diffusers(train, OPTIONS.seconds or SECONDS)
    ddpm = DDPMPipeline(ddim.unet, DDPMScheduler.from_config(ddim.scheduler.config))
    runs = [("DDIM", ddim, 50), ("DDPM", ddpm, 50)]
    for calls in (default_calls(untrained()), FEW_CALLS):
        for algorithm, clipped in product(("dpmsolver++", "sde-dpmsolver++"), (False, True)):
            name = algorithm + ", clipped" * clipped
            runs.append((name, with_dpm_solver(ddim, algorithm, clipped), calls))
    for name, pipeline, calls in runs:
        report(f"{name}\n{calls} calls", partial(sample_diffusers, pipeline, SAMPLES, calls))


def ours(parts: int) -> None:
    model = new_model()
    timed_fit(model, train, seconds=(OPTIONS.seconds or SECONDS) / parts)
    for calls, steps in ((default_calls(model), None), (FEW_CALLS, FEW_CALLS)):
        draw = partial(model.sample, SAMPLES, steps=steps, seed=0)
        report(f"1/{parts} time\n{calls} calls", draw)


if __name__ == "__main__":
    slow = {"diffusers": peer, "sixteenth": partial(ours, 16), "half": partial(ours, 2)}
    run_rows(__doc__, {"untrained": rivals}, slow)
    if shown:
        gd.plot.images(shown, columns=16).savefig("against_diffusers.png")
