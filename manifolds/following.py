"""Lets code that holds tensors run on the device of the points that it is given.

A domain is measured on the CPU, checks data wherever that lies, and is walked on the model's
device. So parameters and buffers that move with the model are not always where the points are.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Class = TypeVar("Class", bound=type)


def follows_points(cls: Class) -> Class:
    """Give each method of a module its parameters and buffers on the device of its arguments."""
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and not name.startswith("__"):
            setattr(cls, name, _method(member))
    return cls


def following(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same for a user's function of points, which may be a module or a method of one."""
    owner = getattr(function, "__self__", function)
    return functools.partial(_call, owner, function) if isinstance(owner, nn.Module) else function


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def method(self: nn.Module, /, *args: Any, **options: Any) -> Any:
        return _call(self, function, self, *args, **options)

    return method


def _call(module: nn.Module, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    # Copies stand in for the call. `module.to` would pull the originals from under autograd.
    device = _device_of(*args, *options.values())
    away = [
        (table, name, tensor)
        for part in (module.modules() if device else ())
        for table in (part._parameters, part._buffers)
        for name, tensor in table.items()
        if tensor is not None and tensor.device != device
    ]
    try:
        for table, name, tensor in away:
            table[name] = tensor.to(device)  # type: ignore[assignment]
        return function(*args, **options)
    finally:
        for table, name, tensor in away:
            table[name] = tensor  # type: ignore[assignment]


def _device_of(*values: Any) -> torch.device | None:
    """That of the first tensor, state or generator."""
    for value in values:
        if isinstance(value, Tensor | torch.Generator):
            return value.device
        if isinstance(value, tuple) and (device := _device_of(*value)):
            return device
    return None
