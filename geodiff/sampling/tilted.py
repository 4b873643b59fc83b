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
_FEWEST = 16  # draws that a case's particles should be worth; normalising fewer is biased
_MOST_PLAIN, _FIRST_SMC, _MOST_SMC = 32, 4, 16  # particles for each draw
_PILOT = 256  # plain samples, before which a case is not given up
_LONE = 1.5  # an effective size
_CHEAP_CHUNK = 1024  # rows; a network that takes fewer at once gets fewer particles
_BLOCK_CHUNKS = _PROBE_CHUNKS = 4
_FLAT, _SHALLOW = 0.5, 4  # nats of a cost: between its lowest tenth and its median; of a well


class EffectiveSizeWarning(UserWarning):
    """Guided samples are worth fewer independent draws than there are of them.

    Attributes:
        effective_size: How many those of each condition or measurement are worth. It is 0
            where the law may lie in a well of the cost that no particle has reached.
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
            missed = self._missed_a_well(cases, pool, noise)
            done = (pool.worth(wanted) >= _ENOUGH * wanted) & ~missed | (2 * count > most)
            if done.any():
                yield self._chosen(cases[done], pool.select(done), missed[done], wanted, noise)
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
            missed = self._missed_a_well(cases, pool, noise)
            enough = (pool.worth(wanted) >= INDEPENDENT * wanted) & ~missed
            # Equal weights may only have missed a heavy one, which the other cases then show.
            enough &= binary or bool(enough[~given_up].double().mean() > 0.9)
            done = ~given_up & (enough | (count >= most))
            if done.any():
                yield self._chosen(cases[done], pool.select(done), missed[done], wanted, noise)
            rare, left = torch.cat([rare, cases[given_up]]), ~done & ~given_up
            if not left.any():
                return rare
            cases, pool, times = cases[left], pool.select(left), 1.2
            times = 4 if missed.any() else times
            while times < 4 and pool.worth(wanted, times).median() < (INDEPENDENT + 0.01) * wanted:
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

    def _missed_a_well(self, cases: Tensor, pool: Particles, noise: Noise) -> Tensor:
        """Whether a cost is flat on the particles, but has a well nearby that could outweigh them.

        Equal weights then prove nothing. The search calls no network.
        """
        if any(term.potential.hard for term in self.terms):  # which may rightly forbid the well
            return torch.zeros_like(cases, dtype=torch.bool)
        count, course, chunk = pool.log_weights.shape[1], self.source.course, self.source.chunk

        def cost_of(points: Tensor) -> Tensor:
            own = cases.repeat_interleave(len(points) // len(cases))
            parts = [
                torch.cat([term.values(points[rows], own[rows]) for term in self.terms], 1).sum(1)
                for rows in runs(len(points), chunk)
            ]
            return torch.cat(parts).view(len(cases), -1).nan_to_num(math.inf, math.inf)

        own = cost_of(pool.points.flatten(0, 1))
        flat = own.median(1).values - own.kthvalue(1 + count // 10).values < _FLAT
        if not flat.any():
            return flat
        domain, each = course.process.domain, 1 + _PROBE_CHUNKS * chunk // len(cases)
        places = torch.arange(each, device=cases.device) % count
        state = domain.locate(course.encode(pool.points[:, places].flatten(0, 1)))
        steps = domain.length_scale * noise.tangent(domain, state)
        probes = course.decode(domain.move(state, steps).state.x)
        odds = -cost_of(probes).amin(1) - (-own).logsumexp(1)  # against all the particles together
        return flat & (odds > max(-2, _SHALLOW - math.log(count)))

    def _chosen(
        self, cases: Tensor, pool: Particles, missed: Tensor, wanted: int, noise: Noise
    ) -> Drawn:
        count = pool.log_weights.shape[1]
        # Among many particles, one that has all the weight is only the least wrong.
        if not (pool.worth(count) > (_LONE if count >= _PILOT and wanted > 1 else 0)).all():
            raise ValueError(
                f"none of {count} particles could meet the cost, constraint or "
                "measurement: it is impossible, or lies far outside what the model has learned"
            )
        # A draw from too few particles is biased, so it counts for less than one.
        worth = pool.worth(self.n).minimum(pool.worth(wanted) * self.n / (_ENOUGH * wanted))
        return Drawn(cases, pool.draw(self.n, noise), worth.masked_fill(missed, 0))

    def _budget(self, each: int, chunks: int) -> int:
        """Particles for a case: `each` for a draw, or its share of some chunks if that is more."""
        chunk = self.source.chunk
        full = max(each * max(self.n, _FEWEST), chunks * chunk // self.case_count)
        return max(full * min(chunk, _CHEAP_CHUNK) // _CHEAP_CHUNK, _FIRST_SMC * max(self.n, 2))
