"""The rotations of the regular solids."""

from typing import Any

from .group import SymmetryGroup, products_of

_GOLDEN = (1 + 5**0.5) / 2
_CYCLE_AXES = [[0, 0, 1], [1, 0, 0], [0, 1, 0]]


class _Polyhedral(SymmetryGroup):
    _turn: tuple[tuple[float, ...], ...]  # with the cycle of the axes, it generates the group

    def __init__(self, **placement: Any) -> None:
        super().__init__(products_of([_CYCLE_AXES, self._turn]), **placement)

    def settings(self) -> dict[str, Any]:
        return self._placement()

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Tetrahedral(_Polyhedral):
    """The 12 rotations of the tetrahedron with corners (1, 1, 1), (1, -1, -1) and so on."""

    _turn = ((-1, 0, 0), (0, -1, 0), (0, 0, 1))


class Octahedral(_Polyhedral):
    """The 24 rotations of a cube whose faces face the axes."""

    _turn = ((0, -1, 0), (1, 0, 0), (0, 0, 1))


class Icosahedral(_Polyhedral):
    """The 60 rotations of the icosahedron with corners (0, 1, golden ratio), cycled and negated."""

    _turn = (
        (0.5 / _GOLDEN, -_GOLDEN / 2, 0.5),
        (_GOLDEN / 2, 0.5, 0.5 / _GOLDEN),
        (-0.5, 0.5 / _GOLDEN, _GOLDEN / 2),
    )
