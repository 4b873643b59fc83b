"""Which columns of a table hold a domain's points, going by their names."""

import math
import re
from collections.abc import Sequence

import numpy as np

from ..manifolds import Domain
from .geography import is_globe
from .table import Table, words

Columns = Sequence[str | int]
DEGREES, RADIANS = {"deg", "degree", "degrees", "°"}, {"rad", "radian", "radians"}
_LATITUDE, _LONGITUDE = {"lat", "latitude"}, {"lon", "long", "lng", "longitude"}
_COMPASS = {"n": "north", "s": "south", "e": "east", "w": "west"}
_FILLER = {"decimal", "dd", *_COMPASS, *_COMPASS.values(), *DEGREES, *RADIANS}
# As in "latitude(s)", "ship's latitude" and "s_lat".
_NO_HEMISPHERE = re.compile(r"\(s\)|['\N{RIGHT SINGLE QUOTATION MARK}]s\b|^[sw]_")
_NOT_A_PLACE = {"err", "error", "sd", "std", "sigma", "uncertainty", "accuracy", "delta"}
_CUSTOMARY_ORDERS = (["x", "y"], ["x", "y", "z"], ["phi", "psi"], ["phi", "psi", "omega"])


def choose_columns(table: Table, domain: Domain, columns: Columns | None) -> list[int]:
    """The places of the user's `columns`, or of the only ones that could be meant."""
    if columns is not None:
        listed = [columns] if isinstance(columns, str | int) else columns
        return [table.find(each) for each in listed]
    found, size = table.numeric, math.prod(domain.shape)
    wanted = str(size)
    if is_globe(domain):
        named = [_named(table, _LATITUDE), _named(table, _LONGITUDE)]
        if len(named[0]) == len(named[1]) == 1 and named[0] != named[1]:
            return named[0] + named[1]
        if len(found) == 2 and not table.named and not _hints_longitude_first(table):
            return found
        wanted = "a latitude and a longitude that it can tell apart, or x, y and z"
    names = [" ".join(w for w in words(table.names[c]) if w not in _FILLER) for c in found]
    customary = sorted(name for name in names if any(name in order for order in _CUSTOMARY_ORDERS))
    for order in _CUSTOMARY_ORDERS:
        if len(order) == size and sorted(order) == customary:
            return [found[names.index(name)] for name in order]
    if len(found) != size:
        raise ValueError(
            f"{table.path} has {len(found)} numeric columns ({table.describe(found)}), and "
            f"{domain!r} needs {wanted}; choose them with columns="
        )
    return found


def with_hemispheres(table: Table, place: int, values: np.ndarray, letters: str) -> np.ndarray:
    """The values, negative where the next column or their own column's name says south or west."""
    positive, negative = ([letter, _COMPASS[letter]] for letter in letters)
    if place + 1 < table.width:
        beside = np.char.lower(table.cells(place + 1))
        far, marked = np.isin(beside, negative), np.isin(beside, positive + negative)
        if far.any() and (marked | (beside == "")).all():
            problem = f"is not {_COMPASS[letters[0]]} or {_COMPASS[letters[1]]}, as other rows are"
            table.require(marked | (values == 0), place + 1, problem)
            table.require(far | (values >= 0), place, f"is negative, but marked {positive[1]}")
            return np.where(far, -abs(values), values)
    said = {*words(_NO_HEMISPHERE.sub("", table.names[place]))}
    return -values if said & {*negative} and not said & {*positive} else values


def _named(table: Table, aliases: set[str]) -> list[int]:
    """The columns called just that, or failing those, the ones with it among their words."""
    for header in table.headers:
        own = [set(words(name)) - _FILLER for name in header]
        loose = [c for c, each in enumerate(own) if each & aliases and not each & _NOT_A_PLACE]
        if loose:
            return [place for place in loose if own[place] <= aliases] or loose
    return []


def _hints_longitude_first(table: Table) -> bool:
    mentions = [word for word in words(table.preamble) if word in _LATITUDE | _LONGITUDE]
    return bool(mentions) and mentions[-1] in _LATITUDE and bool(_LONGITUDE & set(mentions))
