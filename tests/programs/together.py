"""What each of several launched processes does. It leaves what it found in a file of its own."""

import os
import signal
import sys
from pathlib import Path

import kinds
import torch

import geodiff as gd

folder, rank, found = Path(sys.argv[1]), int(os.environ["RANK"]), {}


class Spy(torch.nn.Linear):
    def forward(self, x, sigma):
        found.setdefault("first input", x.detach())
        return super().forward(x)


torch.manual_seed(rank)
own, data = gd.ScoreModel(kinds.PLANE, network=Spy(2, 2)), kinds.KINDS["frames"]()[1]
history = gd.fit(own, data, seconds=0.3, seed=None, progress=False, device="cpu")
found["steps in time"], found["own"] = history.steps[-1], own.state_dict()
for shared in (False, True):
    found["samples", shared] = own.sample(9000, steps=1, seed=0, shared=shared)

for kind in kinds.KINDS:
    found[kind] = kinds.fit(kind)[0].state_dict()

found["unbroken"] = kinds.fit("region", 70)[0].state_dict()
for name in ("resumed", "left"):
    try:
        stop = lambda history: signal.raise_signal(signal.SIGINT)  # noqa: E731
        kinds.fit("region", 70, checkpoint=folder / name, callback=stop)
    except KeyboardInterrupt:
        found["interrupted", name] = True
found["resumed"] = kinds.fit("region", 70, checkpoint=folder / "resumed")[0].state_dict()
torch.save(found, folder / f"{rank}.pt")
