"""Test NLL on the Earth and RNA sets, beside mixed kernel estimates.

The published protocol lets copies of a row fall on both sides of the split, so the split and the
fit have `recurring=True`; all else is at its default. Each set's last run is on its distinct rows.
"""

import argparse
import statistics

import torch
from common import kernel_mixture_nll, nll, print_machine, timed_fit

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sets", nargs="*", default=["earthquake", "fire", "flood", "rna", "volcano"])
arguments = parser.parse_args()


def one_split(label: str, domain: gd.Domain, points: torch.Tensor, seed: int) -> float:
    train, validation, test = gd.datasets.split(points, seed, recurring=True)
    model = gd.ScoreModel(domain)
    seconds = timed_fit(model, train, validation=validation, recurring=True)
    ours, theirs = nll(model, test), kernel_mixture_nll(domain, train, validation, test)
    print(f"{label}, split {seed}: {ours:.3f} in {seconds:.0f} s; kernels {theirs:.3f}", flush=True)
    return ours


print_machine()
for name in arguments.sets:
    if name == "rna":
        domain, points = gd.Torus(7), gd.datasets.rna()
    else:
        domain, points = gd.Sphere(2), gd.datasets.earth(name)
    results = [one_split(name, domain, points, seed) for seed in range(5)]
    print(f"{name}: mean {statistics.mean(results):.3f}, sd {statistics.stdev(results):.3f}")
    distinct = points.unique(dim=0)
    one_split(f"{name}, {len(distinct)} distinct rows", domain, distinct, seed=0)
