"""Where on Earth events happen, from your own table of latitudes and longitudes or a named set."""

import argparse

import stand_ins
from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?", help="a CSV with latitude and longitude columns")
parser.add_argument("--name", help="a set to download: earthquake, volcano, flood or fire")
parser.add_argument("--seconds", type=float, help="how long to train")
parser.add_argument("--recurring", action="store_true", help="new events repeat old places exactly")
arguments = parser.parse_args()

domain = gd.Sphere(2)
if arguments.file:
    data = gd.read_points(arguments.file, domain)
else:
    data = gd.datasets.earth(arguments.name) if arguments.name else stand_ins.clusters(domain)
recurring = arguments.recurring or bool(arguments.name)  # as the named sets' protocol has it
train, validation, test = gd.datasets.split(data, seed=0, recurring=recurring)

model = gd.ScoreModel(domain)
history = gd.fit(
    model, train, validation=validation, recurring=recurring, seconds=arguments.seconds
)
print(f"test NLL {-model.log_prob(test).mean():.2f} nats; uniform is {domain.log_volume:.2f}")
model.save("earth.safetensors")

figure = Figure((14, 8), dpi=110, layout="constrained")
axes = figure.subplot_mosaic("aab;ccd")
gd.plot.density(model, data=test, ax=axes["a"])
gd.plot.samples(model.sample(5000), domain, view="globe", ax=axes["b"])
gd.plot.score_field(model, model.sigma_range[1] / 30, data=train, ax=axes["c"])
gd.plot.training_curve(history, ax=axes["d"])
for key, title in zip("abc", ["density, and unseen events", "samples", "score"], strict=True):
    axes[key].set_title(title)
figure.savefig("earth.png")
print("wrote earth.png and earth.safetensors")
