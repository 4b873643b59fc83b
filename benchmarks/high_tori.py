"""A wrapped normal of scale 0.2 on tori of 2 to 200 angles: the KL, and the cost of a step."""

import torch
from common import nll, print_machine, timed_fit

import geodiff as gd

print_machine()
for n in (2, 10, 50, 200):
    domain = gd.Torus(n)
    centre = domain.sample_uniform(1, generator=torch.Generator().manual_seed(0))
    truth = gd.distributions.KernelMixture(domain, centre, 0.2)
    data, test = truth.sample(20_000, seed=0), truth.sample(1000, seed=1)
    model = gd.ScoreModel(domain)
    seconds = timed_fit(model, data)
    kl = (nll(model, test) + float(truth.log_prob(test).mean())) / n
    history = gd.fit(model, data, steps=100, batch_size=512, validation=0, progress=False)
    step = (history.seconds[-1] - history.seconds[0]) / (history.steps[-1] - history.steps[0])
    print(
        f"{n} angles: KL {kl:.4f} a dimension in {seconds:.0f} s; "
        f"a step of 512 points takes {1000 * step:.1f} ms",
        flush=True,
    )
