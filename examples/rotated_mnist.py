"""Digits at random quarter turns, learned from ever more of the data, with and without symmetry."""

import argparse

import stand_ins
import torch

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", nargs="?", help="mnist.npz, or a folder or array of square images")
parser.add_argument("--key", default="x_train", help="the array to take from a .npz file")
parser.add_argument("--shares", type=float, nargs="+", default=[0.01, 0.05, 0.1, 1])
parser.add_argument("--by", nargs="+", default=["augmentation", "network"], help="ways to symmetry")
parser.add_argument("--gpu", action="store_true", help="a larger network and a longer run")
parser.add_argument("--seconds", type=float, help="how long to train each model")
parser.add_argument("--extractor", help="for the Frechet distance, such as dinov2 (a download)")
arguments = parser.parse_args()

if arguments.images:
    images = gd.images.read_images(arguments.images, key=arguments.key)
else:
    images = stand_ins.digits()
images = torch.stack([image.rot90(row % 4, (1, 2)) for row, image in enumerate(images)])
test, train = images.tensor_split([min(len(images) // 6, 10_000 if arguments.gpu else 300)])
domain, group = gd.Euclidean(*images.shape[1:]), gd.Cyclic(4)
network = {"widths": (64, 128, 256), "blocks": 2} if arguments.gpu else {}
length = {"steps": 30_000, "batch_size": 128} if arguments.gpu else {"steps": 1500}
size = None if arguments.gpu else 56
features = arguments.extractor and gd.metrics.extractor(arguments.extractor, size=size)

rows = {"data": test}
for share in arguments.shares:
    for by in arguments.by:
        model = gd.ScoreModel(domain, symmetry=group, by=by, network=network)
        gd.fit(model, train[: round(share * len(train))], seconds=arguments.seconds, **length)
        rows[f"{share:.0%}\n{by}"] = samples = model.sample(len(test), seed=0)
        print(f"{share:.0%} by {by}: equivariance error {gd.metrics.equivariance_error(model):.2g}")
        if features:
            print(f"  Frechet {gd.metrics.frechet(samples, test, features, symmetry=group):.1f}")
            print(f"  Inv-FID {gd.metrics.invariance_frechet(samples, group, features):.1f}")
gd.plot.images(rows).savefig("rotated_mnist.png")
print("wrote rotated_mnist.png")
