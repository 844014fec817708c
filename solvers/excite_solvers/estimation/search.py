"""The order, dead time and noise model that the data support, by a local search on the BIC."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation.data import Data
from excite_solvers.estimation.dead_time import (
    LONGEST,
    absorbed_dead_time,
    scan_dead_time,
    shifted,
    worth_delaying,
)
from excite_solvers.estimation.diagnostics import ErrorModel
from excite_solvers.estimation.excitation import thinly_excited
from excite_solvers.estimation.likelihood import Fit, evaluate, refine, started
from excite_solvers.estimation.starts import Growth, Shrinkage, Subspace
from excite_solvers.estimation.structure import (
    Candidate,
    Criterion,
    Family,
    early_excess,
    tolerance_for,
    work_per_row,
)
from excite_solvers.estimation.system import Chart, System
from excite_solvers.schema import Floats, Ints

HIGHEST_ORDER = 24
MOST_PARAMETERS = 1300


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
        self.bic = Criterion(data.counts.sum(), len(data.segments))
        affordable = min(self.bic.values / 3, MOST_PARAMETERS) / (m + 2 * p)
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
        best = self.bic.candidate(self.best)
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
        if self.best.system.order > 1 and thinly_excited(self.data):
            self._climb(delay)
        return self

    def _climb(self, delay: Ints) -> None:
        """Search again from one state upward. Under a thin input, a subspace start spends states where the
        input has no power, and no single move sheds them."""
        family = self.family._replace(
            order=None, least_order=1, noise_model=False, effort=self.family.effort / 4
        )
        for start in [delay, 0 * delay] if self.family.delay is None and delay.any() else [delay]:
            ladder = Search(self.data, family)
            ladder.highest = self.best.system.order
            lags = [_first_order(self.data, pole) for pole in (0.5, 0.9, 0.99)]
            if not ladder._try([(lag, np.eye(lag.outputs)) for lag in lags], start, False):
                continue
            ladder._descend()
            found = ladder.best
            while found.system.order < self.lowest:
                found = evaluate(Growth(found, False).grown(1), found.data, found.noise)
            self._try([(found.system, found.noise)], found.data.delay, False)
            self._try([(found.system, found.noise)], found.data.delay, True)
        self._descend()

    def _descend(self) -> None:
        while self.spent < self.family.effort:
            best = self.best
            if not any(
                self._best is not best or self.spent > self.family.effort for _ in self._neighbours(best)
            ):
                break

    def _at(self, delay: Ints) -> Data:
        if delay.tobytes() not in self._shifted:
            self._shifted[delay.tobytes()] = self.data.delayed(delay)
        return self._shifted[delay.tobytes()]

    def _subspace(self, delay: Ints) -> Subspace:
        if delay.tobytes() not in self._subspaces:
            direct = self.family.direct & (delay == 0)
            self._subspaces[delay.tobytes()] = Subspace(self._at(delay), direct, self._best, self.lowest)
        return self._subspaces[delay.tobytes()]

    def _start(self, delay: Ints, simpler: int = 1) -> None:
        """Descend from the subspace estimate that scores best as it stands."""
        if not self._usable(delay):
            return
        glance, found, misses = self._at(delay).liveliest(2048), None, 0
        share, least = self.bic.values / max(glance.counts.sum(), 1e-9), np.inf
        order = self.lowest if self._best is None else max(self.lowest, self._best.system.order - simpler)
        while order <= self.highest and misses < (4 if self._best is None else min(1 + simpler, 4)):
            fit = _cheapest(self._subspace(delay).systems(order), glance, True)
            score = np.inf if fit is None else share * fit.cost + 2 * self.bic.penalty(fit.system, delay)
            found, least, misses = (fit, score, 0) if score < least else (found, least, misses + 1)
            order += 1
        if found is None:
            return
        if (
            self._best is None
            or least - self.bic.penalty(found.system, delay)
            < self.bic.score(self._best) + 0.3 * self.bic.values
        ):
            self._try([(found.system, found.noise)], delay, True)

    def _usable(self, delay: Ints) -> bool:
        return bool(
            0 <= delay.min() <= delay.max() <= LONGEST and self._at(delay).counts.sum() > self.bic.values / 2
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
            hopeful = self.bic.cost(fit) + self.bic.penalty(bare, delay) < self.bic.score(self.best) + 4
            if hopeful and (simulated := started(bare, data, fit.noise, False)):
                self._refined(simulated)
        return fit

    def _refined(self, fit: Fit) -> Fit:
        bar = np.inf if self._best is None else self.bic.score(self._best)
        must_beat = (
            (bar - self.bic.penalty(fit.system, fit.data.delay)) * fit.data.counts.sum() / self.bic.values
        )
        must_beat += early_excess(fit)
        work = work_per_row(fit.system) * fit.data.rows

        def charted(fit: Fit) -> tuple[Fit, Chart]:
            self.spent += work
            return self.family.charted(fit)

        steps = int(np.clip(self.family.effort / 4 / work, 3, 40))
        fit = refine(fit, charted, steps=steps, tolerance=tolerance_for(fit.system), must_beat=must_beat)
        candidate = self.bic.candidate(fit)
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
        for j in np.flatnonzero(delay).tolist() if free_delay else ():
            yield from self._delay_moves(best, j, fresh)
        # States may be standing in for a dead time, and inputs often share one.
        for later in (
            (delay + absorbed_dead_time(best), np.full_like(delay, delay.max())) if free_delay else ()
        ):
            if (later - delay).sum() > 1 and fresh("later", self.lowest, later):
                system = best.system
                for j, ticks in enumerate(later - delay):
                    system = shifted(system, j, ticks)
                self._try([(system, best.noise)], later, noisy)
                self._start(later, simpler=int((later - delay).sum()))
                yield None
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
        for j in np.flatnonzero(delay == 0).tolist() if free_delay else ():
            yield from self._delay_moves(best, j, fresh)
        for order in (n, n + 1, n + 2) if self.family.order or noisy else (n + 2,):
            if fresh("subspace", order, delay):
                yield self._try(self._subspace(delay).systems(order), delay, noisy)

    def _close(self, order: int, delay: Ints, noisy: bool) -> bool:
        """Whether that structure lost narrowly, as half of a needless complex pair does."""
        other = self.tried.get((order, delay.tobytes(), noisy))
        return other is None or other.score < self.bic.score(self.best) + 0.2 * self.bic.values

    def _delay_moves(self, best: Fit, j: int, fresh: Callable[[str, int, Ints], bool]) -> Iterator[object]:
        system, delay, noisy = best.system, best.data.delay, bool(best.system.K.any())
        n, unit = system.order, np.eye(len(delay), dtype=np.int64)[j]
        for sign in (1, -1):
            # Keep going in ever longer strides while that pays: on a slow plant one tick changes little.
            stride, origin = 1, best
            while fresh("delay", n, moved := origin.data.delay + sign * stride * unit):
                later = shifted(origin.system, j, sign * stride)
                if sign > 0 and not worth_delaying(origin, j):
                    break
                self._try([(later, origin.noise)], moved, noisy)
                if self.best is origin:
                    break
                stride, origin = 2 * stride, self.best
            yield None
        if worth_delaying(best, j) and fresh("trade", n - 1, delay + unit):
            fit = evaluate(shifted(system, j, 1), self._at(delay + unit), best.noise)
            if np.isfinite(fit.cost):
                yield self._try([(Shrinkage(fit).shrunk(n - 1), best.noise)], delay + unit, noisy)
        if delay[j] > 1 and fresh("prompt", n, prompt := delay * (1 - unit)):
            yield self._try([(shifted(system, j, -delay[j]), best.noise)], prompt, noisy)
        for order, earlier in ((n, delay * (1 - unit)), (n + 1, delay - unit), (n + 1, delay * (1 - unit))):
            if delay[j] and fresh("subspace", order, earlier):
                yield self._try(self._subspace(earlier).systems(order), earlier, noisy)


def _key(fit: Fit) -> tuple[int, bytes, bool]:
    return fit.system.order, fit.data.delay.tobytes(), bool(fit.system.K.any())


def _first_order(data: Data, pole: float) -> System:
    B, C = np.full((1, len(data.inputs)), 0.1 * (1 - pole)), np.ones((len(data.outputs), 1))
    return System.of(np.array([[pole]]), B, C)


def _cheapest(systems: Iterable[tuple[System, Floats]], data: Data, noise_model: bool) -> Fit | None:
    fits = (started(system, data, noise, noise_model) for system, noise in systems)
    return min((fit for fit in fits if fit), key=lambda fit: fit.cost, default=None)
