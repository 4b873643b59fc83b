"""A retina's vessels from its photograph: trained on crops under C4, and sampled in tiles."""

import argparse

import stand_ins

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "images", nargs="*", help="fives20_512.npz; or your own photos, then your masks"
)
parser.add_argument("--by", default="network", help="the way to symmetry, such as tied or frames")
parser.add_argument("--dice", type=float, default=0.0, help="the weight of the Dice term")
parser.add_argument("--crop", type=int, default=64)
parser.add_argument("--gpu", action="store_true", help="a larger network and a longer run")
parser.add_argument("--seconds", type=float)
arguments = parser.parse_args()

if len(arguments.images) == 2:
    photos, masks = gd.images.read_pairs(*arguments.images)
elif not arguments.images:
    photos, masks = stand_ins.retinas()
else:
    photos, masks = (gd.images.read_images(*arguments.images, key=key) for key in ("image", "mask"))
masks = (masks[:, :1] >= masks.max() / 2).float()
cuts = [len(masks) * 7 // 10, len(masks) * 8 // 10]
train, held_out, test = zip(masks.tensor_split(cuts), photos.tensor_split(cuts), strict=True)

model = gd.ScoreModel(
    gd.Euclidean(1, arguments.crop, arguments.crop),
    sde=gd.Bridge(),
    condition=gd.Image(photos.shape[1]),
    symmetry=gd.Cyclic(4),
    by=arguments.by,
    loss=gd.DiceScoreMatching(arguments.dice) if arguments.dice else None,
    network={"widths": (64, 128, 192, 256), "blocks": 2} if arguments.gpu else {},
)
crops = gd.images.Augmented(*train, crop=arguments.crop, mirror=True, contrast=0.3)
held_out = gd.images.Augmented(*held_out, crop=arguments.crop)
length = {"steps": 30_000, "batch_size": 64} if arguments.gpu else {"steps": 1500}
gd.fit(model, crops, validation=held_out, seconds=arguments.seconds, **length)

truth, sources = (each[:4] for each in test)
found = gd.images.translate(model, sources, seed=0).cpu()
print(f"Dice {gd.metrics.dice(found, truth):.3f}")
gd.plot.images({"photograph": sources, "sample": found, "mask": truth}).savefig("vessels.png")
print("wrote vessels.png")
