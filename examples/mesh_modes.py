"""A mesh's Laplace-Beltrami eigenfunctions, and heat spreading from a point of it."""

import argparse
from functools import partial

import stand_ins
import torch
from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mesh", nargs="?", help="a mesh file, with 2,000 vertices or more")
parser.add_argument("--view", type=float, nargs=3, default=(1, 0.4, -0.7), help="where the eye is")
parser.add_argument("--up", type=float, nargs=3, default=(0, 1, 0), help="which way is up")
arguments = parser.parse_args()

mesh = gd.Mesh.from_file(arguments.mesh) if arguments.mesh else stand_ins.mesh()
view = arguments.view, arguments.up
spectrum = mesh.spectrum(101)
source = mesh.vertices[(mesh.vertices @ torch.tensor(arguments.view).double()).argmax()]

figure = Figure((14, 8), dpi=100, layout="constrained")
top, bottom = figure.subplots(2, 3)
for k, ax in zip([1, 10, 100], top, strict=True):
    gd.plot.values(lambda x, k=k: spectrum.eigenfunctions(x)[:, k], mesh, view=view, ax=ax)
    ax.set_title(f"eigenfunction {k}, eigenvalue {spectrum.eigenvalues[k]:.3g}")
for share, ax in zip([0.07, 0.14, 0.28], bottom, strict=True):
    sigma = share * mesh.volume**0.5
    heat = partial(mesh.heat_kernel.mean, sources=source[None], sigma=sigma)
    gd.plot.values(heat, mesh, view=view, ax=ax)
    ax.set_title(f"heat kernel, sigma {sigma:.2g}")
figure.savefig("mesh_modes.png")
print("wrote mesh_modes.png")
