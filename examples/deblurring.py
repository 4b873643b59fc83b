"""Tissue at a quarter of its resolution, made sharp again by a bridge that respects D4."""

import argparse

import stand_ins
from torch.nn.functional import interpolate

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sharp", nargs="?", help="a folder or an array, in order of region")
parser.add_argument("--blurred", help="their partners; by default they are made from them")
parser.add_argument("--kind", default="ve", help="of bridge: ve, vp or i2sb")
parser.add_argument("--gpu", action="store_true", help="a larger network and a longer run")
parser.add_argument("--seconds", type=float)
arguments = parser.parse_args()

if arguments.blurred:
    blurred, sharp = gd.images.read_pairs(arguments.blurred, arguments.sharp)
else:
    given = arguments.sharp
    sharp = gd.images.read_images(given, key="image") if given else stand_ins.tissue()
    small = interpolate(sharp, scale_factor=0.25, mode="bilinear", antialias=True)
    blurred = interpolate(small, sharp.shape[2:], mode="bicubic")
cuts, side = [len(sharp) * 8 // 10, len(sharp) * 9 // 10], min(*sharp.shape[2:], 64)
train, held_out, test = zip(sharp.tensor_split(cuts), blurred.tensor_split(cuts), strict=True)

model = gd.ScoreModel(
    gd.Euclidean(sharp.shape[1], side, side),
    sde=gd.Bridge(arguments.kind),
    symmetry=gd.Dihedral(4),
    network={"widths": (96, 192, 256), "blocks": 2} if arguments.gpu else {"widths": (48, 64)},
)
train, held_out = (gd.images.Augmented(*pairs, crop=side) for pairs in (train, held_out))
length = {"steps": 30_000, "batch_size": 64} if arguments.gpu else {"steps": 1500}
gd.fit(model, train, validation=held_out, seconds=arguments.seconds, **length)

truth, sources = (each[:: 1 + len(each) // 8] for each in test)
samples = gd.images.translate(model, sources, 8, seed=0).cpu()
rows = {"blurred": sources, "a sample": samples[0], "mean of 8": samples.mean(0), "sharp": truth}
for name in list(rows)[:3]:
    print(f"{name}: L1 {gd.metrics.l1(rows[name], truth):.4f}")
gd.plot.images(rows).savefig("deblurring.png")
print("wrote deblurring.png")
