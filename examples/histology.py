"""Tissue has no up, and no left or right: patches of it, learned under D4 in several ways."""

import argparse

import stand_ins

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", nargs="?", help="a folder or an array, in order of region")
parser.add_argument("--key", default="image", help="the array to take from a .npz file")
parser.add_argument("--crop", type=int, default=64)
parser.add_argument("--by", nargs="+", default=["augmentation", "tied", "network"])
parser.add_argument("--gpu", action="store_true", help="a larger network and a longer run")
parser.add_argument("--seconds", type=float, help="how long to train each model")
parser.add_argument("--extractor", help="for the Frechet distance, such as dinov2 (a download)")
arguments = parser.parse_args()

if arguments.images:
    images = gd.images.read_images(arguments.images, key=arguments.key)
else:
    images = stand_ins.tissue()
crop = min(arguments.crop, *images.shape[2:])
parts = images.tensor_split([len(images) * 7 // 10, len(images) * 8 // 10])
train, held_out, test = (gd.images.Augmented(part, crop=crop) for part in parts)
reference = gd.images.read_images([test[row] for row in range(len(parts[2]))], channels_last=False)
domain, group = gd.Euclidean(*reference.shape[1:]), gd.Dihedral(4)
network = {"widths": (96, 192, 256, 384), "blocks": 2} if arguments.gpu else {}
length = {"steps": 50_000, "batch_size": 64} if arguments.gpu else {"steps": 1500}
size = None if arguments.gpu else 98
features = arguments.extractor and gd.metrics.extractor(arguments.extractor, size=size)

rows = {"data": reference}
for by in arguments.by:
    model = gd.ScoreModel(domain, symmetry=group, by=by, network=network)
    gd.fit(model, train, validation=held_out, seconds=arguments.seconds, **length)
    rows[by] = samples = model.sample(len(reference), seed=0)
    print(f"{by}: equivariance error {gd.metrics.equivariance_error(model, n=1):.2g}")
    if features:
        print(f"  Frechet {gd.metrics.frechet(samples, reference, features, symmetry=group):.1f}")
        print(f"  Inv-FID {gd.metrics.invariance_frechet(samples, group, features):.1f}")
gd.plot.images(rows, columns=8).savefig("histology.png")
print("wrote histology.png")
