"""Meshes as people save them."""

import numpy as np
import pytest
import torch
import trimesh
from shapes import cube, sheet

import geodiff as gd


def closes(mesh):
    """Whether paths halfway round the cube arrive, as they do only if no edge is a wall."""
    starts = torch.tensor([[0.3, 0.2, 1], [0.3, 0.2, 1], [1, 0.1, 0.4]])
    turns = torch.tensor([[-1, 1, -1], [1, -1, -1], [-1, -1, 1]])
    return torch.allclose(mesh.exp(starts, 4 * torch.eye(3)[[0, 1, 1]]), starts * turns, atol=1e-4)


@pytest.mark.parametrize("suffix", ["obj", "ply", "STL", "off", "glb"])
def test_each_format(tmp_path, suffix):
    path = tmp_path / f"a cube.{suffix}"
    trimesh.Trimesh(*cube()).export(path, suffix.lower())
    mesh = gd.Mesh.from_file(path)
    assert mesh.volume == pytest.approx(24)
    assert closes(mesh)


def test_an_obj_with_seams_quads_materials_and_unused_vertices_keeps_its_numbering(tmp_path):
    vertices = [
        [9, 9, 9],
        [0, 0, 0],
        [1, 0, 0],
        [7, 7, 7],
        [1, 1, 0],
        [0, 1, 0],
        [2, 0, 0],
        [5, 5, 5],
    ]
    lines = ["# pièce", "mtllib missing.mtl", *(f"v {x} {y} {z}" for x, y, z in vertices)]
    lines += ["vt 0 0", "vt 1 0", "vt 1 1", "usemtl a", "f 2/1 3/2 5/3 6/1", "", "o other"]
    lines += ["usemtl b", "f 3/1 -2/2 5/2"]
    (tmp_path / "part.obj").write_bytes("\r\n".join(lines).encode("latin-1"))
    mesh = gd.Mesh.from_file(tmp_path / "part.obj")
    assert mesh.vertices.tolist() == vertices
    assert mesh.volume == pytest.approx(1.5)
    assert float(mesh.interpolate(torch.arange(8), torch.tensor([1.5, 0, 0]))) == pytest.approx(4)
    assert torch.allclose(
        mesh.exp(torch.tensor([0.5, 0.2, 0]), torch.eye(3)[0])[0], torch.tensor(1.5)
    )


def test_noisy_soup_with_flipped_repeated_and_degenerate_faces():
    vertices, faces = cube()
    soup = vertices[faces].reshape(-1, 3) + 2e-7 * np.random.default_rng(0).normal(size=(36, 3))
    faces = np.arange(36).reshape(12, 3)
    faces[::3] = faces[::3, ::-1]
    mesh = gd.Mesh(soup, [*faces, faces[0], faces[1][::-1], [0, 0, 1]])
    assert (len(mesh.vertices), len(mesh.faces)) == (36, 12)
    assert closes(mesh)
    assert trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).is_winding_consistent


def test_a_face_with_no_area_leaves_no_slit():
    vertices = [[0, 0, 0], [2, 0, 0], [1, 0, 0], [1, 1, 0], [1, -1, 0]]
    mesh = gd.Mesh(vertices, [[0, 2, 3], [2, 1, 3], [0, 1, 2], [1, 0, 4]])
    end = mesh.exp(torch.tensor([0.8, 0.3, 0]), torch.tensor([0, -0.6, 0]))
    assert end.tolist() == pytest.approx([0.8, -0.3, 0])


@pytest.mark.parametrize("suffix", ["obj", "off", "ply"])
def test_concave_faces_of_mixed_sizes(tmp_path, suffix):
    corners = ["2 0 0", "2 1 0", "1 1 0", "1 2 0", "0 2 0", "0 0 0", "1 -1 0"]
    faces = ["6 0 1 2 3 4 5", "3 0 5 6"]
    axes = [f"property float {axis}" for axis in "xyz"]
    ply = ["element vertex 7", *axes, "element face 2", "property list uchar int vertex_index"]
    lines = {
        "obj": [*(f"v {each}" for each in corners), "f 1 2 3 4 5 6", "f 1 6 7"],
        "off": ["OFF", "# a room", "7 2 0", *corners, *faces],
        "ply": ["ply", "format ascii 1.0", *ply, "end_header", *corners, *faces],
    }
    (tmp_path / f"room.{suffix}").write_text("\n".join(lines[suffix]) + "\n")
    mesh = gd.Mesh.from_file(tmp_path / f"room.{suffix}")
    assert mesh.volume == pytest.approx(4)
    assert mesh.contains([[0.5, 1.5, 0], [1.2, 1.2, 0]]).tolist() == [True, False]


def test_soup_saved_with_few_digits():
    sphere = trimesh.creation.icosphere(2)
    soup = sphere.triangles.reshape(-1, 3) + 2e-5 * np.random.default_rng(0).normal(size=(960, 3))
    assert len(gd.Mesh(soup, np.arange(960).reshape(-1, 3)).faces.unique()) == 162


FIN = [[0, 0, 0], [2, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, 1]], [[0, 1, 2], [0, 1, 3], [0, 1, 4]]


@pytest.mark.parametrize(
    ("vertices", "faces", "message"),
    [
        (*FIN, r"vertices 0 and 1, at \[1.0, 0.0, 0.0\]"),
        (cube()[0], [], "no faces"),
        (cube()[0], cube()[1] + 1, "counted from 0"),
        (cube()[0][:, :2], cube()[1], r"shape \(n, 3\)"),
        (cube()[0] * [1, 1, np.nan], cube()[1], "NaN"),
        (cube()[0] * [1, 0, 0], cube()[1], "no face with any area"),
    ],
)
def test_unusable_arrays(vertices, faces, message):
    with pytest.raises(ValueError, match=message):
        gd.Mesh(vertices, faces)


@pytest.mark.parametrize("suffix", ["ply", "stl", "off", "glb"])
def test_a_truncated_file_is_named(tmp_path, suffix):
    content = trimesh.creation.icosphere(1).export(file_type=suffix)
    content = content.encode() if isinstance(content, str) else content
    (tmp_path / f"part.{suffix}").write_bytes(content[: len(content) * 4 // 5])
    with pytest.raises(ValueError, match=rf"part\.{suffix}"):
        gd.Mesh.from_file(tmp_path / f"part.{suffix}")


def test_a_point_cloud_and_points_off_the_surface(tmp_path):
    trimesh.PointCloud(cube()[0]).export(tmp_path / "scan.ply")
    with pytest.raises(ValueError, match="point cloud"):
        gd.Mesh.from_file(tmp_path / "scan.ply")
    with pytest.raises(ValueError, match=r"row 1 .* far from the surface"):
        gd.fit(gd.ScoreModel(gd.Mesh(*cube())), [[0, 0, 1.001], [0, 0, 1.2]])


def test_a_density_as_a_coloured_ply(tmp_path):
    vertices, faces = sheet(10, 10)
    vertices = np.concatenate([[[3, 3, 3]], vertices]) + 5e6
    truth = gd.distributions.VertexDensity(gd.Mesh(vertices, faces + 1), vertices[:, 0] - 5e6 + 0.5)
    gd.plot.write_ply(tmp_path / "density.ply", truth)
    read = trimesh.load(tmp_path / "density.ply", process=False)
    assert np.array_equal(read.vertices, vertices)
    found = read.metadata["_ply_raw"]["vertex"]["data"]["log_density"]
    assert np.allclose(np.exp(found[1:]), vertices[1:, 0] - 5e6 + 0.5, atol=0.07)
    assert np.isnan(found[0])
    assert read.visual.vertex_colors[1, 1] > 200 > 20 > read.visual.vertex_colors[-1, 1]
