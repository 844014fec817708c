"""The order, dead time and noise model that the data support, by a local search on the BIC."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation.data import Data
from excite_solvers.estimation.dead_time import LONGEST, scan_dead_time
from excite_solvers.estimation.diagnostics import ErrorModel
from excite_solvers.estimation.likelihood import Fit, evaluate, refine, started
from excite_solvers.estimation.starts import Growth, Shrinkage, Subspace
from excite_solvers.estimation.system import Chart, System, minimal_chart
from excite_solvers.schema import Bools, Floats, Ints

HIGHEST_ORDER = 24
EARLY_ROWS = 24
MOST_PARAMETERS = 1300
# Multiplications that one search may spend, a few seconds' worth. Counted, not timed, so that runs repeat.
EFFORT = 1.5e10


class Candidate(NamedTuple):
    """A fit without its bulk."""

    system: System
    delay: Ints
    noise: Floats
    cost: float = np.inf
    score: float = np.inf


class Family(NamedTuple):
    """The models to choose among. None leaves a choice to the data."""

    direct: Bools  # The inputs with feedthrough.
    order: int | None = None
    delay: Ints | None = None
    noise_model: bool | None = None
    least_order: int = 1

    def charted(self, fit: Fit) -> tuple[Fit, Chart]:
        fit = fit.transformed(*fit.system.normalising())
        return fit, minimal_chart(fit.system, bool(fit.system.K.any()), self.direct & (fit.data.delay == 0))


def work_per_row(system: System) -> float:
    """Roughly the multiplications of one Gauss-Newton step, with the fixed cost of a row."""
    n, m, p = system.order, system.inputs, system.outputs
    return 1500 + (n * (m + 2 * p) + p + 2 * n) * ((n + p) * (n + 4) + p * p)


def tolerance_for(system: System) -> float:
    """A gain in cost that is small beside the error of the parameters, which costs 1 each."""
    return 0.05 + 0.01 * system.order * (system.inputs + 2 * system.outputs)


class Search:
    """Holds the best fit so far, and every other that was tried as its rival."""

    def __init__(self, data: Data, family: Family) -> None:
        self.data, self.family = data, family
        self.tried: dict[tuple[int, bytes, bool], Candidate] = {}
        self.spent = 0.0
        self._best: Fit | None = None
        self._moves: set[tuple[str, int, bytes]] = set()
        self._shifted: dict[bytes, Data] = {}
        self._subspaces: dict[bytes, Subspace] = {}
        m, p = len(data.inputs), len(data.outputs)
        self._values = data.counts.sum()
        affordable = min(self._values / 3, MOST_PARAMETERS) / (m + 2 * p)
        lengths = np.diff(data.segments)[:, 0]
        affordable = min(affordable, p * lengths @ lengths / lengths.sum() / 2)
        self.highest = family.order or max(1, min(HIGHEST_ORDER, int(affordable)))
        self.lowest = family.order or min(family.least_order, self.highest)

    @property
    def best(self) -> Fit:
        if self._best is None:
            raise NotIdentifiableError("No model explains these data. Record longer, with a richer input.")
        return self._best

    @property
    def rivals(self) -> list[Candidate]:
        """The other candidates, with cost and score counted from the best's."""
        best = self._candidate(self.best)
        others = (each for key, each in self.tried.items() if key != _key(self.best))
        return [each._replace(cost=each.cost - best.cost, score=each.score - best.score) for each in others]

    def run(self, seed: Candidate | None = None) -> Search:
        """Search from the ``seed``; from subspace estimates too if there is none, or it leads nowhere."""
        if seed is not None and self.lowest <= seed.system.order <= self.highest:
            self._try([(seed.system, seed.noise)], seed.delay, bool(seed.system.K.any()))
        delay = scan_dead_time(self.data) if self.family.delay is None else self.family.delay
        if self._best is not None:
            if delay.any() and np.abs(delay - self._best.data.delay).max() > 3:
                self._start(delay)
            self._descend()
            errors = ErrorModel.of(self.best)
            if min(errors.independence, errors.whiteness) > 0.01:
                return self
        self._start(delay)
        if self.family.delay is None and delay.any():
            self._start(0 * delay)
        self._descend()
        return self

    def _descend(self) -> None:
        while self.spent < EFFORT:
            best = self.best
            if not any(self._best is not best or self.spent > EFFORT for _ in self._neighbours(best)):
                break

    def score(self, fit: Fit) -> float:
        return self.cost(fit) + self.penalty(fit.system, fit.data.delay)

    def cost(self, fit: Fit) -> float:
        """Dead time costs rows at the start of each run, so compare per value."""
        return float((fit.cost - _early_excess(fit)) * self._values / max(fit.data.counts.sum(), 1e-9))

    def penalty(self, system: System, delay: Ints) -> float:
        n, m, p = system.order, system.inputs, system.outputs
        dynamics, gains = n * (m + p) + 1.5 * np.count_nonzero(delay), n * p * bool(system.K.any())
        count = dynamics + gains
        small_sample = 2 * count * (count + 1) / max(self._values - count - 1, 1)
        # A noise model comes cheap: a needless one costs little, while a missing one shrinks the error bars.
        return float(dynamics * np.log(max(self._values / p, 50)) + 2.5 * gains + small_sample)

    def _candidate(self, fit: Fit) -> Candidate:
        return Candidate(fit.system, fit.data.delay, fit.noise, self.cost(fit), self.score(fit))

    def _at(self, delay: Ints) -> Data:
        if delay.tobytes() not in self._shifted:
            self._shifted[delay.tobytes()] = self.data.delayed(delay)
        return self._shifted[delay.tobytes()]

    def _subspace(self, delay: Ints) -> Subspace:
        if delay.tobytes() not in self._subspaces:
            direct = self.family.direct & (delay == 0)
            self._subspaces[delay.tobytes()] = Subspace(self._at(delay), direct, self._best, self.lowest)
        return self._subspaces[delay.tobytes()]

    def _start(self, delay: Ints) -> None:
        """Descend from the subspace estimate that scores best as it stands."""
        if not self._usable(delay):
            return
        glance, found, misses = self._at(delay).liveliest(2048), None, 0
        share, least = self._values / max(glance.counts.sum(), 1e-9), np.inf
        first = self.lowest if self._best is None else max(self.lowest, self._best.system.order - 1)
        order = first
        while order <= self.highest and misses < (4 if self._best is None else 2):
            fit = _cheapest(self._subspace(delay).systems(order), glance, True)
            score = np.inf if fit is None else share * fit.cost + 2 * self.penalty(fit.system, delay)
            found, least, misses = (fit, score, 0) if score < least else (found, least, misses + 1)
            order += 1
        if found is None:
            return
        if (
            self._best is None
            or least - self.penalty(found.system, delay) < self.score(self._best) + 0.3 * self._values
        ):
            self._try([(found.system, found.noise)], delay, True)

    def _usable(self, delay: Ints) -> bool:
        return bool(
            0 <= delay.min() <= delay.max() <= LONGEST and self._at(delay).counts.sum() > self._values / 2
        )

    def _try(self, systems: Iterable[tuple[System, Floats]], delay: Ints, noise_model: bool) -> Fit | None:
        """Refine the cheapest of some systems, and see whether it can do without its noise model."""
        if not self._usable(delay):
            return None
        if self.family.noise_model is not None:
            noise_model = self.family.noise_model
        ready = System.stabilised if self.family.noise_model is False else System.copy
        data, systems = self._at(delay), [(ready(system), noise) for system, noise in systems]
        for system, _ in systems:
            system.D[:, (delay > 0) | ~self.family.direct] = 0
        if (fit := _cheapest(systems, data, noise_model)) is None:
            return None
        fit = self._refined(fit)
        if noise_model and self.family.noise_model is None:
            bare = fit.system.with_gain(0)
            hopeful = self.cost(fit) + self.penalty(bare, delay) < self.score(self.best) + 4
            if hopeful and (simulated := started(bare, data, fit.noise, False)):
                self._refined(simulated)
        return fit

    def _refined(self, fit: Fit) -> Fit:
        bar = np.inf if self._best is None else self.score(self._best)
        must_beat = (bar - self.penalty(fit.system, fit.data.delay)) * fit.data.counts.sum() / self._values
        must_beat += _early_excess(fit)
        work = work_per_row(fit.system) * fit.data.rows

        def charted(fit: Fit) -> tuple[Fit, Chart]:
            self.spent += work
            return self.family.charted(fit)

        steps = int(np.clip(EFFORT / 4 / work, 3, 40))
        fit = refine(fit, charted, steps=steps, tolerance=tolerance_for(fit.system), must_beat=must_beat)
        candidate = self._candidate(fit)
        if _key(fit) not in self.tried or candidate.score < self.tried[_key(fit)].score:
            self.tried[_key(fit)] = candidate
        same = self._best is not None and _key(fit) == _key(self._best)
        if candidate.score < bar - same:
            self._best = fit
        return fit

    def _neighbours(self, best: Fit) -> Iterator[object]:
        """Try each move from ``best``, pausing after each. Simpler models come first."""
        n, delay, noisy = best.system.order, best.data.delay, bool(best.system.K.any())

        def fresh(move: str, order: int, delay: Ints) -> bool:
            key = (move, order, delay.tobytes() + bytes([noisy]))
            new = key not in self._moves and self.lowest <= order <= self.highest and self._usable(delay)
            self._moves.add(key)
            return new

        shrinkage = Shrinkage(best)
        if shrinkage.needed < n - 1 and fresh(f"shrink {n}", shrinkage.needed, delay):
            yield self._try([(shrinkage.shrunk(shrinkage.needed), best.noise)], delay, noisy)
        for order in (n - 1, n - 2):
            if fresh(f"shrink {n}", order, delay) and (order == n - 1 or self._close(n - 1, delay, noisy)):
                yield self._try([(shrinkage.shrunk(order), best.noise)], delay, noisy)
                if noisy:
                    yield self._try(self._subspace(delay).systems(order), delay, noisy)
        free_delay = self.family.delay is None
        for j in np.flatnonzero(delay) if free_delay else ():
            yield from self._delay_moves(best, j, fresh)
        growths: dict[bool, Growth] = {}
        for more, in_noise in ((1, False), (2, False), (2, True))[: 2 + noisy]:
            if fresh(f"grow {more} {in_noise}", n + more, delay):
                growth = growths[in_noise] = growths.get(in_noise) or Growth(best, in_noise)
                if in_noise and False in growths and growth.best[2][1] == growths[False].best[2][1]:
                    continue
                grown = self._try([(growth.grown(more), best.noise)], delay, noisy)
                yield None
                # The new mode did not pay for its states, but it may be worth more than an old one.
                if grown and grown.cost < best.cost - 12 * more:
                    yield self._try([(Shrinkage(grown).shrunk(n), best.noise)], delay, noisy)
        if not noisy and self.family.noise_model is None and fresh("noise", n, delay):
            yield self._try([(best.system, best.noise)], delay, True)
        for j in np.flatnonzero(delay == 0) if free_delay else ():
            yield from self._delay_moves(best, j, fresh)
        for order in (n, n + 1, n + 2) if self.family.order or noisy else (n + 2,):
            if fresh("subspace", order, delay):
                yield self._try(self._subspace(delay).systems(order), delay, noisy)

    def _close(self, order: int, delay: Ints, noisy: bool) -> bool:
        """Whether that structure lost narrowly, as half of a needless complex pair does."""
        other = self.tried.get((order, delay.tobytes(), noisy))
        return other is None or other.score < self.score(self.best) + 0.2 * self._values

    def _delay_moves(self, best: Fit, j: int, fresh: Callable[[str, int, Ints], bool]) -> Iterator[object]:
        system, delay, noisy = best.system, best.data.delay, bool(best.system.K.any())
        n, unit = system.order, np.eye(len(delay), dtype=np.int64)[j]
        for sign in (1, -1):
            # Keep going in ever longer strides while that pays: on a slow plant one tick changes little.
            stride, origin = 1, best
            while fresh("delay", n, moved := origin.data.delay + sign * stride * unit):
                later = shifted(origin.system, j, sign * stride)
                if sign > 0 and not _worth_delaying(origin, j):
                    break
                self._try([(later, origin.noise)], moved, noisy)
                if self.best is origin:
                    break
                stride, origin = 2 * stride, self.best
            yield None
        if _worth_delaying(best, j) and fresh("trade", n - 1, delay + unit):
            fit = evaluate(shifted(system, j, 1), self._at(delay + unit), best.noise)
            if np.isfinite(fit.cost):
                yield self._try([(Shrinkage(fit).shrunk(n - 1), best.noise)], delay + unit, noisy)
        if delay[j] > 1 and fresh("prompt", n, prompt := delay * (1 - unit)):
            yield self._try([(shifted(system, j, -delay[j]), best.noise)], prompt, noisy)
        for order, earlier in ((n, delay * (1 - unit)), (n + 1, delay - unit), (n + 1, delay * (1 - unit))):
            if delay[j] and fresh("subspace", order, earlier):
                yield self._try(self._subspace(earlier).systems(order), earlier, noisy)


def shifted(system: System, channel: int, ticks: int) -> System:
    """The system that keeps most of its response when an input's dead time grows by ``ticks``."""
    moved = system.copy()
    power = np.linalg.matrix_power(system.A, abs(ticks))
    if ticks > 0:
        moved.B[:, channel] = power @ system.B[:, channel]
    elif np.abs(system.poles).min() ** -ticks > 0.3:
        moved.B[:, channel] = np.linalg.solve(power, system.B[:, channel])
    return moved


def _worth_delaying(fit: Fit, channel: int) -> bool:
    """Whether the input's first effect is small, beside the noise or beside what follows it."""
    system = fit.system
    first = system.C @ system.B[:, channel]
    later = system.C @ system.A @ system.B[:, channel]
    size, then = (each @ np.linalg.solve(fit.noise, each) for each in (first, later))
    return bool(size * fit.data.rows < 2000 or size < 0.02 * then or first @ first < 1e-6)


def _early_excess(fit: Fit) -> float:
    """What wild values at the start of a record add to its cost.

    Extra states could absorb them as an initial transient, and must earn nothing by that.
    """
    first, end = fit.data.segments[0]
    rows, counts = min(EARLY_ROWS, (end - first) // 6), fit.data.counts
    excess = np.sum(fit.white[first : first + rows] ** 2, axis=0) - rows
    excess[excess < rows + 10] = 0
    return float(-counts @ np.log(np.clip(1 - excess / np.maximum(counts, 1), 1e-12, 1)))


def _key(fit: Fit) -> tuple[int, bytes, bool]:
    return fit.system.order, fit.data.delay.tobytes(), bool(fit.system.K.any())


def _cheapest(systems: Iterable[tuple[System, Floats]], data: Data, noise_model: bool) -> Fit | None:
    fits = (started(system, data, noise, noise_model) for system, noise in systems)
    return min((fit for fit in fits if fit), key=lambda fit: fit.cost, default=None)
