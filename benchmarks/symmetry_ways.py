"""Every way to symmetry on 1% of Rotated MNIST, for equal time. It needs escnn."""

import argparse
import math
import time

from common import print_machine
from digits import digit_classifier, rotated_mnist

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("ways", nargs="*", default=["none", *gd.symmetry.WAYS])
parser.add_argument("--seconds", type=float, default=50)
parser.add_argument("--images", type=int, default=600)
arguments = parser.parse_args()

print_machine()
(train, _), (test, _) = rotated_mnist("train"), rotated_mnist("test")
features, group, shown = digit_classifier()[:-1], gd.Cyclic(4), {}
print("| by | steps | Frechet | Inv-FID | score's error | samples' error | sampling, s |")
for by in arguments.ways:
    options = {} if by == "none" else {"symmetry": group, "by": by}
    model = gd.ScoreModel(gd.Euclidean(1, 28, 28), **options)
    history = gd.fit(
        model, train[: arguments.images], seconds=arguments.seconds, progress=False, device="cpu"
    )
    if by == "steerable":
        model.network = model.network.export()
    started = time.perf_counter()
    shown[by] = samples = model.sample(500, steps=10, seed=0)
    seconds = time.perf_counter() - started
    print(
        f"| {by} | {history.steps[-1]} "
        f"| {gd.metrics.frechet(samples, test, features, symmetry=group):.1f} "
        f"| {gd.metrics.invariance_frechet(samples, group, features):.1f} "
        f"| {gd.testing.check_equivariance(model, group, tolerance=math.inf):.1e} "
        f"| {gd.metrics.equivariance_error(model, group, steps=10):.1e} "
        f"| {seconds:.1f} |",
        flush=True,
    )
gd.plot.images(shown, columns=16).savefig("symmetry_ways.png")
