"""Four noise schedules: their signal-to-noise ratios, and what each does to a picture."""

import argparse

import stand_ins
import torch
from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("image", nargs="?", help="a picture file")
arguments = parser.parse_args()

clean = gd.images.read_images(arguments.image) if arguments.image else stand_ins.tissue(1)
clean = torch.nn.functional.adaptive_avg_pool2d(2 * clean[:1, :3] - 1, 64)
noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))

curves, rows = Figure((6, 4), dpi=110, layout="constrained"), {}
ax = curves.subplots()
for name in ("linear", "quadratic", "cosine", "scaled_linear"):
    sigmas = gd.Schedule(name).sigmas
    ax.plot(-2 * sigmas.log(), label=name)
    shown = sigmas[::100, None, None, None]
    rows[name] = (clean + shown * noise) / (1 + shown**2).sqrt()
ax.set(xlabel="step", ylabel="log signal-to-noise ratio")
ax.legend()
curves.savefig("schedules_snr.png")
gd.plot.images(rows, span=(-1, 1)).savefig("schedules.png")
print("wrote schedules.png and schedules_snr.png")
