"""PET from CT, by a bridge that does not care which side is left; in pixels, or in latents."""

import argparse

import numpy as np
import stand_ins

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("scans", nargs="*", help="sts_ct_pet_64.npz; or your own CTs, then your PETs")
parser.add_argument("--autoencoder", help="'small', or the name or folder of an AutoencoderKL")
parser.add_argument("--gpu", action="store_true", help="a larger network and a longer run")
parser.add_argument("--seconds", type=float)
arguments = parser.parse_args()

if len(arguments.scans) == 2:  # in order of patient, so that a cut parts at most one of them
    ct, pet = gd.images.read_pairs(*arguments.scans)
    patients = np.arange(len(ct))
elif not arguments.scans:
    ct, pet = stand_ins.scans()
    patients = np.arange(len(ct))
else:
    ct, pet = (gd.images.read_images(*arguments.scans, key=key) for key in ("ct_hu", "pet_suv"))
    patients = np.load(*arguments.scans)["patient"]
parts = np.digitize(patients, np.quantile(np.unique(patients), [0.7, 0.85]))
train, held_out, test = ((pet[parts == part], ct[parts == part]) for part in range(3))

autoencoder = None
if arguments.autoencoder == "small":
    autoencoder = gd.nn.SmallAutoencoder(1)
elif arguments.autoencoder:
    autoencoder = gd.nn.PretrainedAutoencoder(arguments.autoencoder)
model = gd.ScoreModel(
    gd.Euclidean(*pet.shape[1:]),
    sde=gd.Bridge(),
    symmetry=gd.Flip(),
    autoencoder=autoencoder,
    network={"widths": (96, 192, 256), "blocks": 2} if arguments.gpu else {},
)
options = {"condition": train[1], "validation": held_out, "seconds": arguments.seconds}
if autoencoder:
    gd.fit_autoencoder(model, train[0], steps=10_000 if arguments.gpu else 1500, **options)
length = {"steps": 30_000, "batch_size": 64} if arguments.gpu else {"steps": 1500}
gd.fit(model, train[0], **options, **length)

truth, sources = (each[:: 1 + len(each) // 10] for each in test)
samples = model.sample(8, condition=sources, seed=0).cpu()
median, bright = samples.quantile(0.5, 0), float(np.quantile(truth, 0.995))
print(f"median of 8: L1 {gd.metrics.l1(median, truth):.3f}")
print(f"training median: L1 {gd.metrics.l1(train[0].median(0)[0].expand_as(truth), truth):.3f}")
shades = bright * (sources - sources.min()) / (sources.max() - sources.min())
rows = {"CT": shades, "a sample": samples[0], "median of 8": median, "PET": truth}
gd.plot.images(rows, span=(0, bright)).savefig("ct_to_pet.png")
print("wrote ct_to_pet.png")
