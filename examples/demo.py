"""Learn a dotted sphere from 20,000 of its points, and draw the truth beside the model."""

import argparse

from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--file", help="a table of your own latitudes and longitudes")
parser.add_argument("--seconds", type=float, default=30, help="how long to train")
arguments = parser.parse_args()

truth = gd.distributions.DottedSphere()
data = (
    gd.read_points(arguments.file, truth.domain) if arguments.file else truth.sample(20_000, seed=0)
)

model = gd.ScoreModel(truth.domain)
gd.fit(model, data, seconds=arguments.seconds)

figure = Figure((13, 3.8), dpi=110, layout="constrained")
axes = figure.subplots(1, 3)
if arguments.file:
    gd.plot.samples(data, truth.domain, view="globe", coastlines=False, ax=axes[0])
else:
    nll = -model.log_prob(truth.sample(2000, seed=1)).mean()
    print(f"NLL {nll:.2f} nats; the least possible is {truth.entropy:.2f}")
    gd.plot.density(truth, view="globe", coastlines=False, ax=axes[0])
gd.plot.density(model, view="globe", coastlines=False, ax=axes[1])
gd.plot.samples(model.sample(5000), truth.domain, view="globe", coastlines=False, ax=axes[2])
titles = ["data" if arguments.file else "true density", "learned density", "samples"]
for ax, title in zip(axes, titles, strict=True):
    ax.set_title(title)
figure.savefig("demo.png")
print("wrote demo.png")
