"""Scenes, robots and the check of whole segments, against shapely."""

import json

import numpy as np
import pytest
import shapely
import torch
from PIL import Image
from truth import seeded

import geodiff as gd
from geodiff.planning import Disc, Obstacles, Occupancy, PlanarArm, Scene, metrics

ROOM = (-1, -1), (1, 1)


def shapely_distance(scene, geometries):
    """From each to the nearest obstacle or wall."""
    shapes = [(shapely.box(*scene.low.tolist(), *scene.high.tolist()).boundary, 0)]
    for each in (scene.obstacles, scene.extra):
        shapes += [(shapely.Point(centre), radius) for centre, radius in each.spheres]
        for centre, size, r in each.boxes:
            half = np.array(size) / 2 - r
            shapes.append((shapely.box(*(centre - half), *(centre + half)), r))
        if grid := each.occupancy:
            corners = grid.low.numpy() + np.argwhere(grid.blocked) * grid.side.numpy()
            cells = shapely.box(*corners.T, *(corners + grid.side.numpy()).T)
            shapes.append((shapely.union_all(cells), 0))
    return np.min([shapely.distance(geometries, shape) - r for shape, r in shapes], 0)


def grid_scene():
    blocked = np.random.default_rng(0).random((23, 17)) < 0.06
    return Scene(*ROOM, Obstacles(occupancy=Occupancy(blocked, -1, 1)), robot=Disc(0.01))


def thin_scene():
    walls = [((0.3, 0), (0, 1)), ((-0.2, 0.5), (1, 1e-6))]
    return Scene(*ROOM, Obstacles([((-0.4, -0.4), 0)], walls), robot=Disc(1e-3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scene", [Scene.random(seed=0), grid_scene(), thin_scene()])
def test_the_check_agrees_with_shapely(scene, dtype):
    starts = scene.sample_free(3000, seed=0)[:, None]
    paths = (starts + 0.12 * torch.randn(3000, 4, 2, generator=seeded()).cumsum(1)).to(dtype)
    paths[:, 0] = starts[:, 0]
    room = shapely_distance(scene, shapely.linestrings(paths.double().numpy())) - scene.robot.radius
    free = scene.is_free(paths).numpy()
    assert 0.1 < free.mean() < 0.9
    assert (room[free] > 0).all()
    assert (room[~free] < 2e-4).all()


def test_distances_are_exact_outside_and_negative_inside():
    x = 2 * torch.rand(2000, 2, generator=seeded()).double() - 1
    for scene in (Scene.random(seed=1), grid_scene()):
        true, found = shapely_distance(scene, shapely.points(x.numpy())), scene.distance(x).numpy()
        near = (true > 0) & (true < 0.1)
        assert found[near] == pytest.approx(true[near], abs=1e-9)
        assert (found <= true + 1e-9).all()
        assert (found[true <= 0] < 0).all()


def test_a_huge_shape_is_checked_with_enough_digits():
    scene = Scene(*ROOM, Obstacles([((0, -1e5), 1e5 - 0.5 + 1e-3)]))
    paths = torch.tensor([[[-0.9, y], [0.9, y]] for y in (-0.4995, -0.4985)])
    assert scene.is_free(paths).tolist() == [False, True]


def test_shades_in_unknown_units_are_refused():
    with pytest.raises(ValueError, match="which are blocked"):
        Occupancy.from_image(np.full((5, 5), 100), -1, 1)


def test_a_box_in_space_has_its_distance():
    scene = Scene([-9] * 3, [9] * 3, Obstacles(boxes=[((1, 0, 0), (2, 4, 6), 0.5)]))
    points = [[4, 0, 0], [1, 0, 0], [2.5, 3.5, 4.5]]
    assert scene.clearance(points).tolist() == pytest.approx([2, -1, 2.5])


def arm_joints(lengths, q):
    tips = np.cumsum(np.array(lengths) * np.exp(1j * np.cumsum(q, -1)), -1)
    return np.pad(np.stack([tips.real, tips.imag], -1), [(0, 0)] * (q.ndim - 1) + [(1, 0), (0, 0)])


def test_an_arm_that_is_called_free_touches_nothing_on_its_way():
    lengths, specks = [0.3, 0.25, 0.2, 0.15], [((0.4, 0.3), 1e-4), ((-0.5, 0.1), 1e-4)]
    scene = Scene(*ROOM, Obstacles(specks), robot=PlanarArm(lengths, radius=0.005))
    starts = scene.sample_free(150, seed=0)
    ends = (starts + 0.5 * torch.randn(150, 4, generator=seeded())).clamp(-3, 3)
    free = scene.is_free(torch.stack([starts, ends], 1)).numpy()
    joints = arm_joints(lengths, np.linspace(starts.numpy(), ends.numpy(), 400, axis=1))
    links = [shapely.linestrings(joints[..., k : k + 2, :]) for k in range(4)]
    rooms = [shapely_distance(scene, shapely.linestrings(joints)) - 0.005]
    rooms += [shapely.distance(links[a], links[b]) - 0.01 for a, b in [(0, 2), (0, 3), (1, 3)]]
    room = np.min(rooms, (0, 2))
    assert 0.2 < free.mean() < 0.9
    assert (room[free] > 0).all()
    assert (room[~free] < 0.007).all()


def test_the_free_space_is_a_domain_with_the_right_area():
    scene = Scene(*ROOM, Obstacles([((0.2, 0), 0.4)]), robot=Disc(0.1))
    assert isinstance(scene.free_space, gd.Constrained)
    assert scene.free_space.volume == pytest.approx(1.8**2 - np.pi * 0.25, rel=0.01)


def test_an_image_is_read_as_it_is_seen(tmp_path):
    shades = np.full((4, 8), 254, np.uint8)
    shades[0, 7], shades[3, 0] = 0, 205  # blocked at the top right, and unknown at the bottom left
    Image.fromarray(shades).save(tmp_path / "map.png")
    content = {
        "limits": {"low": [0, 0], "high": [8, 4]},
        "fixed": {"occupancy": {"image": "map.png"}},
    }
    (tmp_path / "map.json").write_text(json.dumps(content))
    room = Scene.from_file(tmp_path / "map.json").clearance([[7.5, 3.5], [0.5, 0.5], [7.5, 0.5]])
    assert room.tolist() == pytest.approx([-0.5, -0.5, 0.5])


@pytest.mark.parametrize(
    "scene", [Scene.random(dim=3, seed=0), grid_scene(), Scene.example(PlanarArm([0.2] * 3))]
)
def test_a_scene_comes_back_from_its_file(scene, tmp_path):
    scene.save(tmp_path / "scene.json")
    text = (tmp_path / "scene.json").read_text().replace('"center"', '"Centre"')
    (tmp_path / "windows.json").write_text(text, encoding="utf-16")
    q = torch.rand(200, scene.joints, generator=seeded())
    for name in ("scene.json", "windows.json"):
        loaded = Scene.from_file(tmp_path / name)
        assert torch.equal(loaded.clearance(q), scene.clearance(q))
        assert torch.equal(loaded.fixed.clearance(q), scene.fixed.clearance(q))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"extras": {}}, "'extras' would not be read"),
        ({"extra_obstacles": {}}, "'extra_obstacles' would not be read"),
        ({"robot": {"type": "point_mass", "raduis": 0.1}}, "'raduis'"),
        ({"fixed": {"cylinders": []}}, "cylinders"),
        ({"fixed": {"spheres": [{"center": [0, 0]}]}}, "'radius' is missing"),
        ({"fixed": {"spheres": [{"center": [0, 0, 0], "radius": 1}]}}, "dimensions"),
        ({"fixed": {"boxes": [{"center": [0, 0], "size": [1, 1], "angle": 3}]}}, "'angle'"),
        ({"robot": {"type": "panda"}}, "robot="),
        ({"format": 2}, "upgrade"),
    ],
)
def test_a_bad_scene_is_named(change, message, tmp_path):
    (tmp_path / "bad.json").write_text(json.dumps(Scene.example().settings() | change))
    with pytest.raises(ValueError, match=message):
        Scene.from_file(tmp_path / "bad.json")


def test_metrics_of_paths_that_can_be_worked_out():
    scene, across = Scene(*ROOM, Obstacles(boxes=[((0, 0.5), (0.2, 0.2))])), [-0.6, 0, 0.6]
    paths = torch.tensor([[[x, y] for x in across] for y in (0.5, 0.0, -0.3, -0.4)])
    paths[0, :, 0] += 0.05
    speeds = torch.tensor([[0.0, 0], [1, 0], [0, 0]]).expand(4, 3, 2)
    variance = 3 * (0.3**2 + 0.4**2 + 0.1**2 - 0.8**2 / 9) / 8
    found = metrics.summarise(paths, speeds, scene)
    assert list(found.values()) == pytest.approx([75, 100 / 40, variance, 1.2 + 2])
