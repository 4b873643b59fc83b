"""Tori of 2 to 200 angles: the KL, and the cost of a step.

Above 16 angles the network starts from the best wrapped normal, which is the answer in the "normal"
rows. The "mixture" rows have three modes, so each angle is multimodal and depends on all others.
"""

from functools import partial

import torch
from common import OPTIONS, entropy, nll, print_rivals, run_rows, timed_fit

import geodiff as gd

MODES = {"mixture": ([0.2, 0.3, 0.15], [3, 2, 1]), "normal": ([0.2], [1])}  # widths and weights


def report(kind: str, n: int) -> None:
    domain, (widths, weights) = gd.Torus(n), MODES[kind]
    centres = domain.sample_uniform(len(widths), generator=torch.Generator().manual_seed(0))
    truth = gd.distributions.KernelMixture(domain, centres, widths, weights)
    data, test = truth.sample(20_000, seed=0), truth.sample(1000, seed=1)
    name, floor = f"{kind}, {n} angles", entropy(truth, test)
    print_rivals(name, domain, data, test, floor)
    if OPTIONS.rivals:
        return
    model = gd.ScoreModel(domain)
    seconds = timed_fit(model, data)
    kl = nll(model, test) - floor
    history = gd.fit(model, data, steps=100, batch_size=512, validation=0, progress=False)
    step = (history.seconds[-1] - history.seconds[0]) / (history.steps[-1] - history.steps[0])
    print(
        f"{name}: KL {kl:.3f}, or {kl / n:.4f} a dimension, in {seconds:.0f} s; "
        f"a step of 512 points takes {1000 * step:.1f} ms",
        flush=True,
    )


ROWS = {f"{kind}-{n}": partial(report, kind, n) for kind in MODES for n in (2, 10, 50, 200)}

if __name__ == "__main__":
    run_rows(__doc__, ROWS)
