"""Every way to symmetry on 1% of Rotated MNIST, for equal time. It needs escnn."""

import math
import time
from functools import partial

from common import OPTIONS, run_rows
from digits import digit_classifier, rotated_mnist

import geodiff as gd

SECONDS, IMAGES = 50, 600
(train, _), (test, _) = rotated_mnist("train"), rotated_mnist("test")
features, group, shown = digit_classifier()[:-1], gd.Cyclic(4), {}


def report(by: str) -> None:
    options = {} if by in ("none", "untrained") else {"symmetry": group, "by": by}
    model, steps = gd.ScoreModel(gd.Euclidean(1, 28, 28), **options), 0
    if not shown:
        print("| by | steps | Frechet | Inv-FID | score's error | samples' error | sampling, s |")
    if by == "untrained":
        model.calibrate(train[:IMAGES])
    else:
        budget = OPTIONS.seconds or SECONDS
        steps = gd.fit(model, train[:IMAGES], seconds=budget, progress=False, device="cpu").steps[
            -1
        ]
    if by == "steerable":
        model.network = model.network.export()
    started = time.perf_counter()
    shown[by] = samples = model.sample(500, steps=10, seed=0)
    seconds = time.perf_counter() - started
    print(
        f"| {by} | {steps} "
        f"| {gd.metrics.frechet(samples, test, features, symmetry=group):.1f} "
        f"| {gd.metrics.invariance_frechet(samples, group, features):.1f} "
        f"| {gd.testing.check_equivariance(model, group, tolerance=math.inf):.1e} "
        f"| {gd.metrics.equivariance_error(model, group, steps=10):.1e} "
        f"| {seconds:.1f} |",
        flush=True,
    )


if __name__ == "__main__":
    slow = {by: partial(report, by) for by in ("none", *gd.symmetry.WAYS)}
    run_rows(__doc__, {"untrained": partial(report, "untrained")}, slow)
    if shown:
        gd.plot.images(shown, columns=16).savefig("symmetry_ways.png")
