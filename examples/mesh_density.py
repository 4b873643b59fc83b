"""Learn a density on a mesh: from your points, or from the positive part of an eigenfunction."""

import argparse

import stand_ins
from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mesh", nargs="?", help="an OBJ, PLY, STL, OFF or GLB file")
parser.add_argument("--points", help="a table of x, y and z on the mesh")
parser.add_argument("--mode", type=int, default=50, help="the eigenfunction, without --points")
parser.add_argument("--view", type=float, nargs=3, default=(1, 0.4, -0.7), help="where the eye is")
parser.add_argument("--up", type=float, nargs=3, default=(0, 1, 0), help="which way is up")
parser.add_argument("--seconds", type=float, help="how long to train")
parser.add_argument("--pixels", type=int, default=20_000, help="how many to draw")
arguments = parser.parse_args()

mesh = gd.Mesh.from_file(arguments.mesh) if arguments.mesh else stand_ins.mesh()
if arguments.points:
    data = gd.read_points(arguments.points, mesh)
else:
    mode = mesh.spectrum(arguments.mode + 1).eigenfunctions(mesh.vertices)[:, -1]
    data = gd.distributions.VertexDensity(mesh, mode.clamp(min=0)).sample(50_000, seed=0)

model = gd.ScoreModel(mesh)
gd.fit(model, data, seconds=arguments.seconds)

figure, view = Figure((14, 4.5), dpi=110, layout="constrained"), (arguments.view, arguments.up)
axes = figure.subplots(1, 3)
gd.plot.samples(data[: arguments.pixels // 2], mesh, view=view, ax=axes[0])
gd.plot.density(model, view=view, pixels=arguments.pixels, ax=axes[1])
gd.plot.samples(model.sample(arguments.pixels // 2), mesh, view=view, ax=axes[2])
for ax, title in zip(axes, ["data", "learned density", "samples"], strict=True):
    ax.set_title(title)
figure.savefig("mesh_density.png")
gd.plot.write_ply("mesh_density.ply", model)
print("wrote mesh_density.png and mesh_density.ply")
