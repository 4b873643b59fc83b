"""Reading and writing points, the named datasets, and densities that are known exactly."""

from .points import read_columns, read_labels, read_points, write_points

__all__ = ["read_columns", "read_labels", "read_points", "write_points"]
