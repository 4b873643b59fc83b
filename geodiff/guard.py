"""Refusing a model file that describes far more than it holds, or is given another domain."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .manifolds import Domain

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.eye, torch.rand, torch.randn)
_SPARE_VALUES, _COPIES, _LEAST_CHARGE = 2**26, 8, 2**11
_SMALL_SETTING = 2**16
_WITNESSES = 256
_SIZES = ("shape", "n", "size", "classes", "channels", "steps", "depth", "width", "widths")


def require_plausible(description: Any, values: int, name: str = "") -> None:
    """A size can be no larger than the number of values in the file, unless it is small."""
    if isinstance(description, dict):
        for key, each in description.items():
            require_plausible(each, values, key)
    elif isinstance(description, list):
        for each in description:
            require_plausible(each, values, name)
    elif name.rpartition("_")[2] in _SIZES and _exceeds(description, max(values, _SMALL_SETTING)):
        raise ValueError(f"it asks for {name}={description}, but holds only {values} values")


def _exceeds(setting: Any, most: int) -> bool:
    return isinstance(setting, int | float) and setting > most


class Allowance(TorchFunctionMode):
    """Within it, new tensors may add up to a few times the `values` in a file."""

    def __init__(self, values: int) -> None:
        super().__init__()
        self.values, self.left = values, _SPARE_VALUES + _COPIES * values

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES:
            given = kwargs.get("size", args[0] if args else ())
            shape = given if isinstance(given, Sequence) else args * (2 if func is torch.eye else 1)
            self.left -= max(math.prod(shape[:2] if func is torch.eye else shape), _LEAST_CHARGE)
            if self.left < 0:
                raise ValueError(f"it describes a network far larger than its {self.values} values")
        return func(*args, **kwargs)


def witness(domain: Domain) -> dict[str, Any] | None:
    """What tells a compact domain from others, since a file cannot hold its code."""
    try:
        points = domain.sample_uniform(_WITNESSES, generator=torch.Generator().manual_seed(0))
    except ValueError:
        return None
    return {"points": points, "log_volume": domain.log_volume}


def require_same_domain(domain: Domain, seen: dict[str, Any]) -> None:
    share = float(domain.contains(seen["points"]).double().mean())
    if share < 0.98 or not abs(domain.log_volume - seen["log_volume"]) < 0.1:
        raise ValueError(
            f"{domain!r} is not the domain that the model was saved on: it holds {share:.0%} of "
            f"that one, and has a volume of {domain.volume:.3g} where that had "
            f"{math.exp(seen['log_volume']):.3g}"
        )
