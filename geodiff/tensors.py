"""Users' arrays as checked tensors, and the source of random draws."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.amp.autocast_mode import is_autocast_available

from .manifolds import Domain, State
from .manifolds.rows import per_row as per_row


def as_tensor(values: Any, name: str) -> Tensor:
    """Any array of real numbers as a float32 tensor, or float64 where it came with more digits."""
    try:
        tensor = values if isinstance(values, Tensor) else _from_array(np.array(values))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a rectangular array of numbers, and this "
            f"{type(values).__name__} is not (read_points and images.read_images read files)"
        ) from error
    if tensor.is_complex():
        raise TypeError(f"{name} must be real, got {tensor.dtype}")
    if tensor.is_floating_point():
        return tensor if tensor.dtype == torch.float64 else tensor.float()
    return tensor.double()


def _from_array(array: np.ndarray) -> Tensor:
    # A data frame whose columns differ in type arrives as objects.
    return torch.from_numpy(array.astype(float) if array.dtype == object else array)


def require_rows(good: Tensor, rows: Tensor, name: str, problem: str) -> None:
    """Raise, naming the first of `rows` that is not `good`."""
    if not good.all():
        bad = (~good).nonzero()[:, 0]
        first = int(bad[0])
        values = np.array2string(rows[first].detach().cpu().numpy(), precision=6, threshold=12)
        raise ValueError(
            f"row {first} of {name}, {values}, {problem} ({len(bad)} of {len(rows)} rows)"
        )


def as_rows(values: Any, shape: tuple[int, ...], name: str) -> tuple[Tensor, torch.Size]:
    """Finite values of shape (..., *shape) as (rows, *shape), and the batch shape they came in."""
    tensor = as_tensor(values, name)
    if shape == (1,) and tensor.ndim < 2 and tensor.shape != shape:  # bare numbers
        tensor = tensor[..., None]
    batch = tensor.shape[: tensor.ndim - len(shape)]
    if tensor.shape != (*batch, *shape):
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but needs shape (..., {wanted})")
    rows = tensor.reshape(math.prod(batch), *shape)
    finite = rows.isfinite().reshape(len(rows), math.prod(shape)).all(1)
    require_rows(finite, rows, name, "holds a NaN or an infinity")
    return rows, batch


def as_points(
    values: Any, domain: Domain, name: str, *, anywhere: bool = False
) -> tuple[Tensor, torch.Size]:
    """`as_rows` for points of a domain, with their rounding error projected away.

    With `anywhere`, a point beyond a wall is no error, and comes back as NaN.
    """
    rows, batch = as_rows(values, domain.shape, name)
    rows = rows.to(torch.promote_types(rows.dtype, domain.dtype))
    good = domain.contains(rows)
    if good.all():
        return domain.project(rows), batch
    beyond = domain.beyond_walls(rows)
    require_rows(good | beyond, rows, name, f"is not on {domain!r}{domain.layout.advice}")
    require_rows(good | anywhere, rows, name, f"lies outside {domain!r}")
    return torch.full_like(rows, math.nan).index_put((good,), domain.project(rows[good])), batch


def take(values: Tensor | None, rows: Tensor | slice) -> Tensor | None:
    """Some rows of an optional tensor."""
    return None if values is None else values[rows]


def tile(values: Tensor | None, times: int) -> Tensor | None:
    """All the rows of an optional tensor, again and again."""
    return None if values is None else torch.cat([values] * times)


def exact_dtype(magnitude: Tensor, spread: Tensor) -> torch.dtype:
    """float32, unless its rounding at this magnitude would show against the spread."""
    return torch.float64 if (magnitude > 1000 * spread).any() else torch.float32


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    """Suspends mixed precision."""
    kind = like.device.type
    return torch.autocast(kind, enabled=False) if is_autocast_available(kind) else nullcontext()


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Switch off dropout and its like for a while."""
    modes = [(each, each.training) for each in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for each, training in modes:
            each.training = training


@dataclass
class Noise:
    """Where random draws come from. A subclass may record, replay or turn them."""

    generator: torch.Generator

    @classmethod
    def seeded(cls, seed: int | None, device: torch.device | str = "cpu") -> "Noise":
        """Repeatable for a seed, and fresh for None. Torch's global generator is left alone."""
        generator = torch.Generator(device)
        generator.manual_seed(generator.seed() if seed is None else int(seed))
        return cls(generator)

    def branch(self, number: int) -> "Noise":
        """A source of its own for each number, from the same seed. Branch 0 is this one."""
        if not number:
            return self
        # A CPU's generator keeps 32 bits of a seed, so branches are spaced and not drawn.
        mixed = np.random.SeedSequence(self.generator.initial_seed()).generate_state(1)
        return self.seeded(int(mixed[0]) + 2 * number, self.generator.device)

    @contextmanager
    def lent_to_torch(self) -> Iterator[torch.Generator]:
        """Seed what takes no generator, such as dropout, and put the global state back after."""
        device, seed = self.generator.device, (self.generator.initial_seed() + 1) % 2**63
        on_gpu = device.type == "cuda"
        with torch.random.fork_rng([device] if on_gpu else []):
            own = torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
            yield own.manual_seed(seed)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.generator.device)

    def tangent(self, domain: Domain, state: State) -> Tensor:
        """A tangent at each point, standard normal in the domain's metric."""
        return domain.random_tangent(state, self.normal(*state.x.shape).to(state.x.dtype))

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.generator.device)

    def permutation(self, n: int) -> Tensor:
        return torch.randperm(n, generator=self.generator, device=self.generator.device)
