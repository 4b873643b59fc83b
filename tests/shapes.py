"""Meshes whose geometry is known."""

import numpy as np
import trimesh

import geodiff as gd


def icosphere(subdivisions):
    sphere = trimesh.creation.icosphere(subdivisions)
    return gd.Mesh(np.array(sphere.vertices), np.array(sphere.faces))


def cube():
    """From -1 to 1, in 12 faces."""
    box = trimesh.creation.box((2, 2, 2))
    return np.array(box.vertices), np.array(box.faces)


def sheet(across, along, place=lambda u, v: (u, v, 0 * u)):
    """The unit square in quads, carried into space by `place`."""
    u, v = np.meshgrid(np.linspace(0, 1, across + 1), np.linspace(0, 1, along + 1), indexing="ij")
    number = np.arange(u.size).reshape(u.shape)
    quads = np.stack([number[:-1, :-1], number[1:, :-1], number[1:, 1:], number[:-1, 1:]], -1)
    return np.stack(place(u, v), -1).reshape(-1, 3), quads.reshape(-1, 4)


def hairpin(gap):
    """A 2 x 1 sheet, folded at x = 1 so that its halves lie `gap` apart at x = 0."""
    return gd.Mesh(*sheet(20, 10, lambda u, v: (1 - abs(2 * u - 1), v, gap * (u - 0.5))))
