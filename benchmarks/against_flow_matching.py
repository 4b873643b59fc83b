"""How much sooner geodiff reaches the earthquake NLL that `flow-matching` reaches in 60 s.

The peer has the network of its sphere example (four hidden layers of 512, SiLU), a uniform source
and Adam with linear decay. Of its three settings, the one that is best on validation is kept.
geodiff gets fresh runs with growing time budgets, set-up included, until its validation NLL is
as low. Both are then scored on the test points. As in the published protocol, copies of a row may
fall on both sides of the split, so the split and the fit have `recurring=True`.
"""

import math
import time

import torch
from common import kernel_mixture_nll, nll, print_machine, timed_fit
from flow_matching.path import GeodesicProbPath
from flow_matching.path.scheduler import CondOTScheduler
from flow_matching.solver import ODESolver
from flow_matching.utils import ModelWrapper
from flow_matching.utils.manifolds import Sphere
from torch import Tensor, nn

import geodiff as gd
from geodiff.manifolds.sphere_series import noise_table

PEER_SECONDS = 60
PEER_SETTINGS = [(256, 1e-3), (256, 3e-3), (1024, 3e-3)]  # batch size and learning rate


class Velocity(ModelWrapper):
    def __init__(self) -> None:
        hidden = [part for _ in range(3) for part in (nn.Linear(512, 512), nn.SiLU())]
        super().__init__(nn.Sequential(nn.Linear(4, 512), nn.SiLU(), *hidden, nn.Linear(512, 3)))

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        # Constant along each ray, so that the ambient divergence is the sphere's.
        x = Sphere().projx(x)
        return Sphere().proju(x, self.model(torch.cat([x, t.reshape(-1, 1).expand(len(x), 1)], 1)))


def train_peer(data: Tensor, batch_size: int, learning_rate: float) -> Velocity:
    torch.manual_seed(0)
    velocity, path = Velocity(), GeodesicProbPath(CondOTScheduler(), Sphere())
    optimizer = torch.optim.Adam(velocity.parameters(), fused=True)
    started = time.perf_counter()
    while (spent := (time.perf_counter() - started) / PEER_SECONDS) < 1:
        optimizer.param_groups[0]["lr"] = learning_rate * min(50 * spent, 1 - spent)
        targets = data[torch.randint(len(data), (batch_size,))]
        sources = Sphere().projx(torch.randn_like(targets))
        point = path.sample(x_0=sources, x_1=targets, t=torch.rand(batch_size))
        optimizer.zero_grad()
        (velocity(point.x_t, point.t) - point.dx_t).square().mean().backward()
        optimizer.step()
    return velocity


def peer_nll(velocity: Velocity, x: Tensor) -> float:
    _, log_prob = ODESolver(velocity).compute_likelihood(
        x,
        lambda source: torch.full(source.shape[:1], -math.log(4 * math.pi)),
        step_size=None,
        method="dopri5",
        atol=1e-4,
        rtol=1e-4,
        exact_divergence=True,
    )
    return -float(log_prob.mean())


print_machine()
train, validation, test = gd.datasets.split(gd.datasets.earth("earthquake"), seed=0, recurring=True)
started = time.perf_counter()
kernels = kernel_mixture_nll(gd.Sphere(2), train, validation, test)
print(f"kernel mixture in {time.perf_counter() - started:.2f} s: test NLL {kernels:.3f}")
peers = []
for settings in PEER_SETTINGS:
    peer = train_peer(train, *settings)
    peers.append((peer_nll(peer, validation), peer))
    print(f"flow-matching {settings}: validation NLL {peers[-1][0]:.3f}", flush=True)
goal, peer = min(peers, key=lambda pair: pair[0])

for budget in (0.6, 0.8, 1.0, 1.25, 1.5, 2, 2.5, 3, 4, 6, 10, 20, 60):
    noise_table.cache_clear()  # each run pays for its own table
    started = time.perf_counter()
    model = gd.ScoreModel(gd.Sphere(2))
    timed_fit(model, train, validation=validation, seconds=budget, recurring=True)
    seconds, reached = time.perf_counter() - started, nll(model, validation)
    print(f"geodiff in {seconds:.2f} s: validation NLL {reached:.3f}", flush=True)
    if reached <= goal:
        print(f"test NLL: flow-matching {peer_nll(peer, test):.3f}, geodiff {nll(model, test):.3f}")
        print(f"{PEER_SECONDS / seconds:.0f} times sooner")
        break
