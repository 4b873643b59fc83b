"""Time and peak memory of very many samples, and of the likelihood of very many points."""

import argparse
import resource
import time

from common import print_machine, timed_fit

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1, help="of Euler's method; they take no memory")
arguments = parser.parse_args()

print_machine()
truth = gd.distributions.DottedSphere()
model = gd.ScoreModel(truth.domain)
timed_fit(model, truth.sample(20_000, seed=0), steps=100)
points = truth.sample(1_000_000, seed=1)
calls = {
    "sample": (lambda n: model.sample(n, sampler="euler", steps=arguments.steps), 10_000_000),
    "log_prob": (lambda n: model.log_prob(points[:n], tolerance=1), len(points)),
}
for name, (call, most) in calls.items():
    for n in (most // 100, most // 10, most):
        started = time.perf_counter()
        call(n)
        seconds = time.perf_counter() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux counts in kB
        print(f"{name} {n:,}: {seconds:.1f} s, peak so far {peak:.2f} GB", flush=True)
