"""Triangle meshes."""

from .surface import Mesh

__all__ = ["Mesh"]
