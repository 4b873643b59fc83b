"""Samples of p(x) L(x): by rejection from plain samples, or by SMC where too few would pass."""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..manifolds.rows import runs
from ..noise import Noise
from .particles import Particles
from .smc import SMC
from .source import Source, Term, log_likelihood_of

INDEPENDENT = 0.95  # the share of their number that samples are worth, to count as independent
_ENOUGH = 0.5  # the share below which a dearer method is tried
_FEWEST = (
    16  # draws that a case's particles should be worth, as normalising fewer weights is biased
)
_MOST_PLAIN, _FIRST_SMC, _MOST_SMC = 32, 4, 16  # particles for each draw
_PILOT = 256  # plain samples, before which a case is not given up
_CHEAP_CHUNK = 1024  # rows; a network that takes fewer at once gets fewer particles
_BLOCK_CHUNKS = 4


class EffectiveSizeWarning(UserWarning):
    """Guided samples are worth fewer independent draws than there are of them.

    Attributes:
        effective_size: How many those of each condition or measurement are worth, at least.
    """

    effective_size: Tensor


class Drawn(NamedTuple):
    """Some cases, their (cases, n, *shape) samples, and how many draws those are worth."""

    cases: Tensor
    points: Tensor
    effective_size: Tensor


@dataclass
class Tilted:
    """`n` samples for each of a call's `case_count` cases, from at most `particles` for each."""

    source: Source
    terms: Sequence[Term]
    n: int
    case_count: int
    particles: int | None = None

    def blocks(self) -> Iterator[slice]:
        """Runs of cases that are drawn together, so that memory does not grow with their number."""
        size = _BLOCK_CHUNKS * self.source.chunk // max(self.n, _FEWEST)
        return runs(self.case_count, max(size, 1))

    def draw(self, cases: Tensor, noise: Noise) -> Iterator[Drawn]:
        if not any(term.potential.singular for term in self.terms):
            cases = yield from self._by_rejection(cases, noise)
        wanted, most = max(self.n, _FEWEST), self.particles or self._budget(_MOST_SMC, chunks=4)
        count = self.particles or self._budget(_FIRST_SMC, chunks=1)
        while len(cases):
            pool = SMC(self.source, self.terms, cases, count, noise).run()
            done = (pool.worth(wanted) >= _ENOUGH * wanted) | (2 * count > most)
            if done.any():
                yield self._chosen(cases[done], pool.select(done), wanted, noise)
            cases, count = cases[~done], most

    def _by_rejection(self, cases: Tensor, noise: Noise) -> Generator[Drawn, None, Tensor]:
        """Add plain samples until each case has enough. It returns those that never would."""
        binary = all(term.potential.binary for term in self.terms)  # and so needs no normalising
        wanted = self.n if binary else max(self.n, _FEWEST)
        most, rare = self.particles or self._budget(_MOST_PLAIN, chunks=8), cases[:0]
        first = max(wanted, self.source.chunk // (4 * self.case_count))
        pool = self._plain(cases, min(first, most), noise)
        while True:
            count = pool.log_weights.shape[1]
            given_up = pool.worth(wanted, most / count) < _ENOUGH * min(wanted, most / _FIRST_SMC)
            given_up &= count >= min(_PILOT, most)
            enough = pool.worth(wanted) >= INDEPENDENT * wanted
            # Equal weights may only have missed a heavy one, which the other cases then show.
            enough &= binary or bool(enough[~given_up].double().mean() > 0.9)
            done = ~given_up & (enough | (count >= most))
            if done.any():
                yield self._chosen(cases[done], pool.select(done), wanted, noise)
            rare, left = torch.cat([rare, cases[given_up]]), ~done & ~given_up
            if not left.any():
                return rare
            cases, pool, times = cases[left], pool.select(left), 1.2
            while times < 4 and pool.worth(wanted, times).median() < 0.98 * wanted:
                times *= 1.1
            more = self._plain(cases, min(math.ceil(times * count), most) - count, noise)
            pool = Particles.independent(
                torch.cat([pool.points, more.points], 1),
                torch.cat([pool.log_weights, more.log_weights], 1),
            )

    def _plain(self, cases: Tensor, count: int, noise: Noise) -> Particles:
        points, logs = [], []
        for chunk in cases.repeat_interleave(count).split(self.source.chunk):
            points.append(self.source.sample(chunk, noise))
            logs.append(log_likelihood_of(self.terms, points[-1], chunk))
        shape = len(cases), count
        return Particles.independent(
            torch.cat(points).unflatten(0, shape), torch.cat(logs).view(shape)
        )

    def _chosen(self, cases: Tensor, pool: Particles, wanted: int, noise: Noise) -> Drawn:
        if not pool.log_weights.isfinite().any(1).all():
            raise ValueError(
                f"none of {pool.log_weights.shape[1]} particles could meet the cost, constraint or "
                "measurement: it is impossible, or lies far outside what the model has learned"
            )
        # A draw from too few particles is biased, so it counts for less than one.
        worth = pool.worth(self.n).minimum(pool.worth(wanted) * self.n / (_ENOUGH * wanted))
        return Drawn(cases, pool.draw(self.n, noise), worth)

    def _budget(self, each: int, chunks: int) -> int:
        """Particles for a case: `each` for a draw, or its share of some chunks if that is more."""
        chunk = self.source.chunk
        full = max(each * max(self.n, _FEWEST), chunks * chunk // self.case_count)
        return max(full * min(chunk, _CHEAP_CHUNK) // _CHEAP_CHUNK, _FIRST_SMC * max(self.n, 2))
