"""From noise to a spiral: samples at four moments on their way, and the score they follow."""

import argparse

import torch
from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--file", help="a table of your own x and y")
parser.add_argument("--seconds", type=float, default=15, help="how long to train")
arguments = parser.parse_args()

domain, generator = gd.Euclidean(2), torch.Generator().manual_seed(0)
turn = 3 + 9 * torch.rand(10_000, generator=generator)
data = torch.view_as_real(torch.polar(turn / 6, turn))
data += 0.05 * torch.randn(data.shape, generator=generator)
data = gd.read_points(arguments.file, domain) if arguments.file else data

model = gd.ScoreModel(domain)
gd.fit(model, data, seconds=arguments.seconds)


class Recorder(gd.sampling.Guidance):
    def __init__(self):
        self.seen = {}

    def score(self, course, state, t, score):
        self.seen[float(t[0]) * model.units.unit] = course.decode(state.x).cpu()
        return score


recorder = Recorder()
model.sample(2000, sampler="ddpm", guidance=recorder, seed=0)

figure = Figure((16, 7), dpi=90, layout="constrained")
for share, (top, bottom) in zip([1, 0.3, 0.12, 0.02], figure.subplots(2, 4).T, strict=True):
    sigma = min(recorder.seen, key=lambda each: abs(each - share * float(data.std(0).max())))
    gd.plot.samples(recorder.seen[sigma], domain, ax=top)
    gd.plot.score_field(model, sigma, data=recorder.seen[sigma], ax=bottom)
    top.set_title(f"sigma {sigma:.2g}")
figure.savefig("denoising.png")
print("wrote denoising.png")
