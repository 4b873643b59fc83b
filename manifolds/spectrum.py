"""The optional power of a domain to give the modes of its Laplacian."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Spectrum:
    """The lowest eigenpairs of minus the Laplace-Beltrami operator, with reflecting walls.

    Attributes:
        eigenvalues: (k,), ascending from 0.
        eigenfunctions: Takes points (..., *shape) to values (..., k). The functions are orthonormal
            against the domain's volume.
        gradients: Takes points to the eigenfunctions' gradients, (..., k, *shape).
    """

    eigenvalues: Tensor
    eigenfunctions: Callable[[Tensor], Tensor]
    gradients: Callable[[Tensor], Tensor]
