"""Tissue has no up, and no left or right: patches of it, learned under D4 in several ways."""

import argparse

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", help="cmu_he_64.npz, or your own folder or array, in order of region")
parser.add_argument("--key", default="image", help="the array to take from a .npz file")
parser.add_argument("--crop", type=int, default=64)
parser.add_argument("--by", nargs="+", default=["augmentation", "tied", "network"])
parser.add_argument("--gpu", action="store_true", help="a larger network and a longer run")
parser.add_argument("--seconds", type=float, help="how long to train each model")
parser.add_argument("--extractor", default="dinov2", help="for the Frechet distance")
arguments = parser.parse_args()

images = gd.images.read_images(arguments.images, key=arguments.key)
parts = images.tensor_split([len(images) * 7 // 10, len(images) * 8 // 10])
train, held_out, test = (gd.images.Augmented(part, crop=arguments.crop) for part in parts)
reference = gd.images.read_images([test[row] for row in range(len(parts[2]))], channels_last=False)
domain, group = gd.Euclidean(*reference.shape[1:]), gd.Dihedral(4)
network = {"widths": (96, 192, 256, 384), "blocks": 2} if arguments.gpu else {}
length = {"steps": 50_000, "batch_size": 64} if arguments.gpu else {"steps": 1500}
features = gd.metrics.extractor(arguments.extractor, size=None if arguments.gpu else 98)

rows = {"data": reference}
for by in arguments.by:
    model = gd.ScoreModel(domain, symmetry=group, by=by, network=network)
    gd.fit(model, train, validation=held_out, seconds=arguments.seconds, **length)
    rows[by] = samples = model.sample(len(reference), seed=0)
    print(
        f"{by}: Frechet distance ({arguments.extractor}) "
        f"{gd.metrics.frechet(samples, reference, features, symmetry=group):.1f}, "
        f"Inv-FID {gd.metrics.invariance_frechet(samples, group, features):.1f}, "
        f"equivariance error {gd.metrics.equivariance_error(model, n=1):.2g}"
    )
gd.plot.images(rows, columns=8).savefig("histology.png")
print("wrote histology.png")
