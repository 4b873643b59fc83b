"""Seeded property tests: a file gives the right result or a clear error, and never hangs."""

import contextlib
import json
import random
import signal

import kinds
import numpy as np
import pytest
import safetensors.torch
import torch
import trimesh
from PIL import Image
from torch.utils.data import Subset

import geodiff as gd
from geodiff.planning import PlanarArm, Scene

ODD_VALUES = [None, -1, 0, 10**4, 10**12, 1e300, float("nan"), "x", [], [10**9] * 3, {}, True]
CATALOGUE = (
    "time,latitude,longitude,depth,mag,magType,nst,gap,dmin,rms,net,id,updated,place,type,"
    "horizontalError,depthError,magError,magNst,status,locationSource,magSource"
)


@contextlib.contextmanager
def done_or_refused(name):
    """An error must be a ValueError that names the file."""

    def hung(number, frame):
        pytest.fail(f"reading {name} hangs")

    usual = signal.signal(signal.SIGVTALRM, hung)
    signal.setitimer(signal.ITIMER_VIRTUAL, 20)
    try:
        yield
    except ValueError as error:
        if name not in str(error):
            raise
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)


def unit_vectors(places):
    lat, lon = np.radians(places).T
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], 1)


def test_any_way_of_saving_a_table_gives_its_points(tmp_path):
    for seed in range(300):
        rng, separator = random.Random(seed), random.Random(-seed).choice(",;\t|")
        places = [(rng.uniform(-90, 90), rng.uniform(-180, 180)) for _ in range(rng.randint(2, 9))]
        turn, mark = rng.choice([0, 360]), rng.choice("." if separator == "," else ".,")
        columns = {
            rng.choice(["lat", "LATITUDE", "Lat (deg)"]): [f"{a:.5f}" for a, _ in places],
            rng.choice(["lon", "Longitude", "LNG"]): [
                f"{b + turn * (b < 0):.5f}" for _, b in places
            ],
            "place": [f'"{rng.randint(1, 99)} km N of Añasco, PR"' for _ in places],
            "mag": [rng.choice(["", "4.5"]) for _ in places],
        }
        names = list(columns)[: rng.randint(2, 4)]
        rng.shuffle(names)
        rows = zip(*(columns[name] for name in names), strict=True)
        lines = [separator.join(names), *(separator.join(row).replace(".", mark) for row in rows)]
        for extra in rng.sample(["", "# checked in 2021", separator * (len(names) - 1)], 2):
            lines.insert(rng.randint(0, len(lines)), extra)
        lines[:0] = rng.choice([[], ["Events of 2020"], ["Events", ""]])
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
        (tmp_path / "t.csv").write_bytes(rng.choice(["\n", "\r\n"]).join(lines).encode(encoding))
        found = gd.read_points(tmp_path / "t.csv", gd.Sphere(2))
        assert np.allclose(found, unit_vectors(places), atol=1e-5), lines


def test_an_earthquake_catalogues_export_needs_no_options(tmp_path):
    places = [(38.8, -122.8), (-6.1, 154.5), (61.2, -150.1)]
    row = (
        "2024-01-01T00:00:00.120Z,{},{},2.1,0.9,md,{},61,0.007,0.02,nc,nc7398,2024-01-02T00:00:00Z,"
    )
    row += '"7 km NW of The Geysers, CA",earthquake,0.2,,0.1,15,automatic,nc,nc'
    lines = [row.format(*place, count) for place, count in zip(places, ["", 14, 9], strict=True)]
    (tmp_path / "query.csv").write_text("\n".join([CATALOGUE, *lines]))
    found = gd.read_points(tmp_path / "query.csv", gd.Sphere(2))
    assert np.allclose(found, unit_vectors(places), atol=1e-6)


def write_sample(path):
    """A sound file of the kind that the name says, and its reader."""
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    if path.stem == "points":
        points = gd.Sphere(2).sample_uniform(6, generator=torch.Generator().manual_seed(0))
        gd.write_points(path, points, gd.Sphere(2))
        return lambda path: gd.read_points(path, gd.Sphere(2))
    if path.stem == "mesh":
        trimesh.creation.icosahedron().export(path)
        return lambda path: gd.Mesh.from_file(path).vertices
    if path.stem == "picture":
        np.save(path, pixels) if path.suffix == ".npy" else Image.fromarray(pixels).save(path)
        return gd.images.read_images
    if path.stem == "scene":
        Scene.example(PlanarArm([0.2] * 3)).save(path)
        return lambda path: Scene.from_file(path).low
    kinds.KINDS["frames"]()[0].save(path)
    return lambda path: gd.load(path).units.shift.nan_to_num()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "points.csv",
        "points.npy",
        "mesh.obj",
        "mesh.stl",
        "mesh.ply",
        "mesh.off",
        "mesh.glb",
        "picture.png",
        "picture.tif",
        "picture.npy",
        "scene.json",
        "model.safetensors",
    ],
)
def test_a_damaged_file_is_read_or_named(name, tmp_path):
    path = tmp_path / name
    read, sound = write_sample(path), path.read_bytes()
    for seed in range(60):
        rng, content = random.Random(seed), bytearray(sound)
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(min(len(content), rng.choice([200, 10**9])) + 1)
            junk = rng.choice(
                [b"", rng.randbytes(1), b"999999999", b'"', b"\xff\xff\xff\x7f", b"-"]
            )
            content[place : place + rng.choice([0, len(junk), 1, 10**9])] = junk
        path.write_bytes(content)
        with done_or_refused(name):
            assert np.isfinite(np.asarray(read(path))).all()


def leaves(tree):
    """Each (container, key) of a JSON tree, with only the first few of a long list."""
    for key in list(tree) if isinstance(tree, dict) else range(min(len(tree), 2)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from leaves(tree[key])


def odd_copies(tree, count):
    choices = [(*leaf, value) for leaf in leaves(tree) for value in ODD_VALUES]
    for container, key, value in random.Random(0).sample(choices, min(count, len(choices))):
        held, container[key] = container[key], value
        yield json.dumps(tree)
        container[key] = held


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind", ["torus, classes", "product", "SO2", "region", "bridge, dice loss"]
)
def test_an_odd_description_is_followed_or_named(kind, tmp_path):
    path, model = tmp_path / "model.safetensors", kinds.KINDS[kind]()[0]
    model.save(path)
    with safetensors.safe_open(path, "pt") as file:
        description = json.loads(file.metadata()["geodiff"])
    tensors = {name: value.contiguous() for name, value in model.state_dict().items()}
    for text in odd_copies(description, 100):
        safetensors.torch.save_file(tensors, path, {"geodiff": text})
        with done_or_refused(path.name):
            assert kinds.same_weights(gd.load(path), model)


@pytest.mark.filterwarnings("ignore")
def test_an_odd_scene_is_built_or_named(tmp_path):
    for text in odd_copies(Scene.example(PlanarArm([0.2] * 3)).settings(), 400):
        (tmp_path / "scene.json").write_text(text)
        with done_or_refused("scene.json"):
            scene = Scene.from_file(tmp_path / "scene.json")
            assert not scene.clearance(scene.limits[0]).isnan()


@pytest.mark.parametrize("absurd", [{"width": 50_000}, {"depth": 60_000}, {"grid_slots": 2**40}])
def test_an_absurd_network_is_refused_before_it_is_built(absurd, tmp_path):
    model = gd.ScoreModel(gd.Sphere(2))
    model.network._settings |= absurd
    model.save(tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="far larger"):
        gd.load(tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("t.csv", lambda path: gd.read_points(path, gd.Sphere(2))),
        ("t.obj", gd.Mesh.from_file),
        ("t.json", Scene.from_file),
    ],
)
def test_a_file_past_the_limit_is_refused_unread(name, read, tmp_path):
    with (tmp_path / name).open("wb") as file:
        file.truncate(2**31 + 1)
    with pytest.raises(ValueError, match="larger than"):
        read(tmp_path / name)


def masked(values, row):
    array = np.ma.array(np.asarray(values), mask=False)
    array.mask.reshape(len(array), -1)[row, -1] = True
    return array


def test_a_masked_value_is_named_wherever_arrays_come_in():
    model, points, labels = kinds.KINDS["torus, classes"]()
    pictures, images, _ = kinds.KINDS["bridge, dice loss"]()
    hidden = masked(images, 7)
    calls = [
        lambda: gd.fit(model, masked(points, 7), condition=labels),
        lambda: gd.fit(model, list(masked(points, 7)), condition=labels),
        lambda: gd.fit(model, Subset(masked(points, 7), range(60)), condition=labels),
        lambda: gd.fit(model, points, condition=masked(labels, 7)),
        lambda: gd.fit(model, points, condition=labels, weights=masked(np.ones(60), 7)),
        lambda: gd.fit(model, points, condition=labels, validation=(masked(points, 7), labels)),
        lambda: model.calibrate(masked(points, 7), condition=labels),
        lambda: gd.fit(pictures, hidden, condition=images),
        lambda: gd.fit(pictures, Subset(hidden, range(20)), condition=images),
        lambda: gd.fit(pictures, images, condition=list(hidden)),
        lambda: gd.fit(pictures, images, condition=Subset(hidden, range(20))),
        lambda: gd.images.Augmented(hidden),
        lambda: gd.metrics.l1(hidden, images),
        lambda: gd.images.read_images(hidden),
        lambda: gd.Classes(["0", "1"]).check(masked(labels, 7), "labels"),
        lambda: gd.Product(gd.Torus(1), gd.Torus(1)).split(masked(points, 7)),
        lambda: gd.Polygon(masked(points, 7)),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"(row|image) 7 of .* is masked"):
            call()
    gd.fit(model, np.ma.array(points, mask=False), condition=labels, steps=1, **kinds.OPTIONS)


@pytest.mark.parametrize("power", [-700, -200, 200, 700])
def test_data_in_any_units_gives_the_same_model_in_those_units(power):
    points, unit, found = kinds.KINDS["frames"]()[1].double(), 2.0**power, []
    for size in (1, unit):
        model = gd.ScoreModel(kinds.PLANE, network=kinds.POINTS)
        gd.fit(model, size * points, steps=4, **kinds.OPTIONS)
        log_prob = model.log_prob(size * points[:3]) + 2 * np.log(size)
        found.append((model.sample(5, steps=8, seed=0).double() / size, log_prob))
    torch.testing.assert_close(*found, atol=2e-3, rtol=0)


@pytest.mark.parametrize("kind", ["frames", "product", "tied"])
def test_a_wild_row_is_named_unless_it_has_no_weight(kind):
    model, data, given = kinds.KINDS[kind]()
    data[7].view(-1)[-1] = 1e20
    with pytest.raises(ValueError, match=r"(row|image) 7 of data"):
        gd.fit(model, data, condition=given, steps=1, **kinds.OPTIONS)
    if data.ndim == 2:
        gd.fit(model, data, condition=given, weights=data[:, -1] < 9, steps=1, **kinds.OPTIONS)
