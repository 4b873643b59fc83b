"""Image files, crops, training on sets that are read as needed, and the metrics."""

import nibabel
import numpy as np
import pydicom
import pytest
import scipy.linalg
import tifffile
import torch
import transformers
from PIL import Image
from torch.utils.data import Dataset
from truth import blobs, seeded

import geodiff as gd
from geodiff.images import Augmented, ImageFolder, read_images, read_pairs, write_images
from geodiff.training.rows import as_training_rows
from geodiff.training.splitting import split

SMALL = {"widths": (8, 16)}
COLOUR = np.random.default_rng(0).integers(256, size=(6, 5, 3), dtype=np.uint8)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("white", [255, 65535])
def test_values_survive_the_round_trip(channels, white, tmp_path):
    levels = torch.randint(white + 1, (12, channels, 5, 3), generator=seeded())
    paths = write_images(tmp_path, levels / white)
    assert torch.equal((read_images(tmp_path) * white).round().long(), levels)
    assert paths[0].read_bytes()[24] == white.bit_length()  # the depth, in a PNG's header


def test_other_units_are_kept_or_refused_but_never_clipped(tmp_path):
    scans = 1000 * torch.randn(2, 1, 4, 6, generator=seeded())
    with pytest.raises(ValueError, match="bits=32"):
        write_images(tmp_path, scans)
    write_images(tmp_path, scans, bits=32)
    with pytest.raises(FileExistsError, match="00000"):
        write_images(tmp_path, -scans, bits=32)
    assert torch.equal(read_images(tmp_path), scans)


def test_a_folder_as_people_keep_it(tmp_path):
    picture, upright = Image.fromarray(COLOUR), Image.Exif()
    upright[0x0112] = 6
    (tmp_path / "more").mkdir()
    picture.save(tmp_path / "a2.PNG")
    picture.convert("RGBA").save(tmp_path / "a10.png")
    picture.quantize(64).save(tmp_path / "b.gif")
    picture.rotate(90, expand=True).save(tmp_path / "c.png", exif=upright)
    picture.save(tmp_path / "more" / "d.TIFF", compression="tiff_lzw")
    Image.fromarray(COLOUR[..., 0]).save(tmp_path / "a9.bmp")
    for name in ("._a2.png", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_text("not a picture")
    expected = (torch.tensor(COLOUR).movedim(2, 0) / 255).repeat(6, 1, 1, 1)
    expected[1] = expected[1, :1].clone()
    assert torch.equal(read_images(tmp_path), expected)
    assert torch.equal(torch.stack(list(ImageFolder(tmp_path))), expected)

    picture.resize((4, 4)).save(tmp_path / "small.png")
    with pytest.raises(ValueError, match=r"small\.png \(4, 4\)"):
        read_images(tmp_path)
    (tmp_path / "cut.png").write_bytes((tmp_path / "a10.png").read_bytes()[:60])
    with pytest.raises(ValueError, match=r"cannot read .*cut\.png"):
        read_images(tmp_path)


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        (
            (3, 6, 5),
            {"photometric": "rgb", "planarconfig": "separate", "compression": "lzw"},
            (1, 3),
        ),
        ((2, 3, 6, 5), {"photometric": "rgb", "planarconfig": "separate"}, (2, 3)),
        ((4, 2, 6, 5), {"imagej": True, "metadata": {"axes": "ZCYX"}}, (4, 2)),
        ((5, 6, 5), {"photometric": "minisblack", "byteorder": ">"}, (5, 1)),
    ],
)
def test_a_microscopes_tiff_is_read_whole(shape, options, expected, tmp_path):
    levels = np.random.default_rng(0).integers(65536, size=shape, dtype=np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", levels, **options)
    assert np.array_equal((read_images(tmp_path) * 65535).round(), levels.reshape(*expected, 6, 5))


def test_overwriting_leaves_only_the_new_set(tmp_path):
    write_images(tmp_path, torch.zeros(3, 3, 4, 5))
    write_images(tmp_path, torch.ones(3, 4, 5), overwrite=True)
    assert torch.equal(read_images(tmp_path), torch.ones(1, 3, 4, 5))


def test_arrays_in_any_layout(tmp_path):
    expected = torch.tensor(COLOUR).movedim(2, 0)[None] / 255
    np.savez(tmp_path / "set.npz", image=COLOUR[None], label=[3])
    for source in (COLOUR, COLOUR[None], expected, COLOUR.astype(">u2") * 257):
        assert torch.allclose(read_images(source), expected)
    assert torch.equal(read_images(tmp_path / "set.npz", key="image"), expected)
    assert read_images(np.zeros((7, 6, 5))).shape == (7, 1, 6, 5)
    with pytest.raises(ValueError, match=r"\['image', 'label'\]"):
        read_images(tmp_path / "set.npz")
    with pytest.raises(ValueError, match="channels_last"):
        read_images(np.zeros((2, 3, 3, 3)))


def test_pairs_are_matched_by_name_and_strays_are_named(tmp_path):
    for folder, names in (("in", ["A.png", "b.png"]), ("out", ["b.bmp", "a.tif"])):
        (tmp_path / folder).mkdir()
        for name in names:
            Image.new("L", (3, 2), ord(name.lower()[0])).save(tmp_path / folder / name)
    folders = tmp_path / "in", tmp_path / "out"
    assert torch.equal(*read_pairs(*folders))
    assert torch.equal(*ImageFolder(folders[1], condition=folders[0])[1])
    Image.new("L", (3, 2)).save(folders[0] / "c.png")
    with pytest.raises(ValueError, match=r"no file with the name of .*c\.png"):
        read_pairs(*folders)
    Image.new("L", (4, 2)).save(folders[1] / "c.png")
    with pytest.raises(ValueError, match=r"c\.png has 1 of 2 x 3 .*c\.png has 1 of 2 x 4"):
        read_pairs(*folders)
    with pytest.raises(ValueError, match=r"sources has 2 of .* targets has 3 of"):
        read_pairs(np.zeros((2, 5, 5)), np.zeros((3, 5, 5)))


def test_scans_come_in_their_own_units_and_one_orientation(tmp_path):
    volume = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 1000  # right, front, up
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), tmp_path / "a.nii.gz")
    nibabel.save(nibabel.Nifti1Image(volume[::-1], np.diag([-1.0, 1, 1, 1])), tmp_path / "b.NII")
    slices = read_images(tmp_path / "a.nii.gz")
    assert slices.shape == (4, 1, 3, 2)
    assert slices[1, 0, 0, 0] == volume[-1, -1, 1]
    assert torch.equal(read_images(tmp_path / "b.NII"), slices)

    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.RescaleSlope, scan.RescaleIntercept = (
        pydicom.uid.CTImageStorage,
        2,
        -1024,
    )
    scan.set_pixel_data(COLOUR[..., 0].astype(np.uint16), "MONOCHROME2", 16)
    scan.save_as(tmp_path / "c.dcm", enforce_file_format=True)
    assert np.array_equal(read_images(tmp_path / "c.dcm")[0, 0], 2.0 * COLOUR[..., 0] - 1024)


def test_a_pair_is_cropped_and_turned_together():
    images = [torch.arange(30.0).view(1, 5, 6), 100 + torch.arange(20.0).view(1, 4, 5)]
    crops = Augmented(images, [-each for each in images], crop=4, mirror=True, turn=True)
    items = [crops[index] for index in range(1200)]
    assert all(torch.equal(image, -given) for image, given in items)
    assert len({tuple(image.flatten().tolist()) for image, _ in items}) == 8 * (6 + 2)
    image, given = Augmented(images, images, brightness=0.1, contrast=0.1, noise=0.1)[0]
    assert torch.equal(image, images[0])
    assert 0 < (given - image).abs().max() < 2.5
    with pytest.raises(ValueError, match=r"image 1 has \(4, 5\)"):
        Augmented(images, crop=5)[1]


def test_only_what_is_needed_is_read():
    class Endless(Dataset):
        def __len__(self):
            return 10**6

        def __getitem__(self, index):
            read.append(index)
            return torch.full((1, 64, 64), index % 7.0), index % 2

    read = []
    model = gd.ScoreModel(gd.Euclidean(1, 64, 64), condition=gd.Classes(2), network={"widths": [2]})
    gd.fit(model, Endless(), steps=3, progress=False)
    assert len(read) < 1000
    assert float(model.units.shift.mean()) == pytest.approx(3, abs=0.3)


def test_crops_of_one_picture_are_held_out_together():
    pictures = torch.arange(20.0).view(-1, 1, 1, 1).expand(-1, 1, 6, 6)
    model = gd.ScoreModel(gd.Euclidean(1, 4, 4))
    train, held = split(
        model, as_training_rows(model, "data", Augmented(pictures, crop=4)), None, 0
    )
    both = [set(rows.points.unique().tolist()) for rows in (train.some(500), held)]
    assert [len(each) for each in (*both, both[0] | both[1])] == [18, 2, 20]


def test_a_bad_image_is_named_before_training(tmp_path):
    images = np.lib.format.open_memmap(tmp_path / "set.npy", "w+", np.float32, (50, 1, 4, 4))
    images[37, 0, 1, 1] = np.nan
    with pytest.raises(ValueError, match=r"(?s)image 37 of data.*NaN"):
        gd.fit(gd.ScoreModel(gd.Euclidean(1, 4, 4)), images)
    model = gd.ScoreModel(gd.Euclidean(1, 4, 4), sde=gd.Bridge())
    with pytest.raises(ValueError, match="30 images, but has 20"):
        gd.fit(model, images[:30], condition=images[:20])


@pytest.mark.learning
@pytest.mark.parametrize("domain", [gd.Euclidean(1, 6, 6), gd.Box(0, 1, shape=(1, 6, 6))], ids=repr)
def test_it_learns_bars_in_both_orientations_from_one(domain):
    bars = 0.1 + 0.8 * torch.eye(6)[:, None, :, None].expand(-1, 1, 6, 6).repeat(20, 1, 1, 1)
    model = gd.ScoreModel(domain, symmetry=gd.Cyclic(4), network={"widths": (16, 16)})
    gd.fit(model, bars, steps=300, batch_size=32, progress=False)
    samples = model.sample(100, seed=0)
    gaps, nearest = torch.cdist(
        samples.flatten(1), torch.cat([bars[:6], bars[:6].mT]).flatten(1)
    ).min(1)
    assert domain.contains(samples).all()
    assert (gaps < 0.8).float().mean() > (0.5 if domain.compact else 0.7)
    assert 0.3 < (nearest < 6).float().mean() < 0.7


def test_frechet_is_the_textbook_formula():
    first = torch.randn(50, 4, generator=seeded()).double()
    second = 1 + torch.rand(9, 4, generator=seeded()).double()
    a, b = first.T.cov().numpy(), second.T.cov().numpy()
    expected = (first.mean(0) - second.mean(0)).square().sum() + np.trace(
        a + b - 2 * scipy.linalg.sqrtm(a @ b)
    )
    assert gd.metrics.frechet_of_features(first, second) == pytest.approx(float(expected))


def test_pooling_and_inv_fid_see_the_pose():
    upright, group, pixels = blobs(300, 1, 4), gd.Cyclic(4), torch.nn.Flatten()
    turned = torch.cat([upright.rot90(k, (2, 3)) for k in range(4)])
    assert gd.metrics.frechet(turned, upright, pixels) > 0.1
    assert gd.metrics.frechet(turned, upright, pixels, symmetry=group) < 1e-6
    assert gd.metrics.invariance_frechet(turned, group, pixels) < 1e-6
    half_turn = gd.metrics.frechet(upright, upright.flip(2, 3), pixels)
    assert gd.metrics.invariance_frechet(upright, group, pixels) == pytest.approx(half_turn)
    with pytest.raises(ValueError, match="from 0 to 1"):
        gd.metrics.frechet(255 * upright, upright, pixels)


def test_an_extractor_from_a_folder(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 28}
    network = transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).eval()
    network.save_pretrained(tmp_path)
    grey = blobs(3, 1, 28)
    seen = (grey - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor(
        [0.229, 0.224, 0.225]
    )[:, None, None]
    assert torch.allclose(
        gd.metrics.extractor(tmp_path, size=28)(grey), network(seen).pooler_output, atol=1e-4
    )


def test_measures_of_pairs():
    truth = torch.full((2, 1, 16, 16), 0.4)
    assert gd.metrics.l1(truth + 0.1, truth) == pytest.approx(0.1)
    assert gd.metrics.psnr(truth + 0.1, truth) == pytest.approx(20)
    assert gd.metrics.ssim(truth + 0.1, truth) == pytest.approx(0.4001 / 0.4101)
    masks = torch.tensor([[1, 1, 0, 0], [0, 1, 1, 1], [0, 0, 0, 0]]).view(3, 1, 2, 2)
    assert gd.metrics.dice(masks[[0, 2]], masks[[1, 2]]) == pytest.approx((0.4 + 1) / 2)
    with pytest.raises(ValueError, match="threshold="):
        gd.metrics.dice(masks / 255, masks / 255)
    with pytest.raises(ValueError, match="one shape"):
        gd.metrics.l1(truth[:1], truth)


def test_every_image_is_either_trained_on_or_held_out():
    model, images = gd.ScoreModel(gd.Euclidean(1, 4, 4)), torch.rand(1000, 1, 4, 4)
    train, held_out = split(model, as_training_rows(model, "data", images), 0.5, seed=0)
    assert (len(train), len(held_out)) == (744, 256)


def test_pages_of_another_size_are_refused_unless_they_are_thumbnails(tmp_path):
    for name, kind in (("thumbnail.tif", 1), ("pages.tif", 0)):
        with tifffile.TiffWriter(tmp_path / name) as file:
            file.write(np.zeros((9, 8), np.uint8))
            file.write(np.zeros((7, 5), np.uint8), subfiletype=kind)
    assert gd.images.read_images(tmp_path / "thumbnail.tif").shape == (1, 1, 9, 8)
    with pytest.raises(ValueError, match="pages differ"):
        gd.images.read_images(tmp_path / "pages.tif")
