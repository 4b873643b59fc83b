"""The source of random draws."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from .manifolds import Domain, State

Outcome = TypeVar("Outcome")


@dataclass
class Noise:
    """Where random draws come from. A subclass may record, replay or turn them."""

    generator: torch.Generator

    @classmethod
    def seeded(cls, seed: int | None, device: torch.device | str = "cpu") -> Self:
        """Repeatable for a seed, and fresh for None. Torch's global generator is left alone."""
        generator = torch.Generator(device)
        generator.manual_seed(generator.seed() if seed is None else int(seed))
        return cls(generator)

    def branch(self, number: int) -> Self:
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
        own = torch.default_generator
        if device.type != "cpu":
            module = torch.get_device_module(device)
            index = module.current_device() if device.index is None else device.index
            own = module.default_generators[index]
        before = [(each, each.get_state()) for each in (torch.default_generator, own)]
        try:
            yield own.manual_seed(seed)
        finally:
            for each, state in before:
                each.set_state(state)

    def outcome(self, simulate: Callable[[], Outcome]) -> Outcome:
        """The result of a simulation that depends on no weights, and so may be remembered."""
        return simulate()

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.generator.device)

    def like(self, x: Tensor) -> Tensor:
        """Standard normal, in the shape, the precision and the layout of `x`."""
        return torch.empty_like(x).copy_(self.normal(*x.shape))

    def tangent(self, domain: Domain, state: State) -> Tensor:
        """A tangent at each point, standard normal in the domain's metric."""
        return domain.random_tangent(state, self.like(state.x))

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.generator.device)

    def permutation(self, n: int) -> Tensor:
        return torch.randperm(n, generator=self.generator, device=self.generator.device)


class Rewindable(Noise):
    """For the same work again and again, with the same draws. Each simulation runs only once."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__(generator)
        self._outcomes: list[tuple[Any, Tensor]] = []
        self._place = 0

    def rewind(self) -> None:
        self.generator.manual_seed(self.generator.initial_seed())
        self._place = 0

    def outcome(self, simulate: Callable[[], Outcome]) -> Outcome:
        if self._place == len(self._outcomes):
            self._outcomes.append((simulate(), self.generator.get_state()))
        result, state = self._outcomes[self._place]
        self.generator.set_state(state)
        self._place += 1
        return result
