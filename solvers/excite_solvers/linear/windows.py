"""Second moments of sliding windows of a record: all that the linear regressions need of it.

A window holds ``[u, y]`` for consecutive ticks, oldest first. None crosses from one run to the next and
the mean window is removed, so initial states and offsets need no model.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, sparse
from scipy.linalg import solve_triangular
from scipy.special import fdtrc

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation.data import Data, any_by_row, interpolated, stretches
from excite_solvers.estimation.excitation import find_feedthrough
from excite_solvers.estimation.identify import identify
from excite_solvers.estimation.question import Question
from excite_solvers.schema import Bools, Floats, Ints

# Rounding in the sums, relative to a channel's variance. It keeps exact data factorable.
RIDGE = 1e-12
_LONGEST_BRIDGE = 8
_CHUNK = 2**15  # Values that stay in the cache.


@dataclass(frozen=True)
class Windows:
    """``gram`` sums the outer products of ``rows`` centred windows."""

    gram: Floats
    rows: int
    inputs: int
    outputs: int

    @property
    def channels(self) -> int:
        return self.inputs + self.outputs

    @property
    def lags(self) -> int:
        return len(self.gram) // self.channels - 1

    def latest(self, lags: int) -> Windows:
        size = (lags + 1) * self.channels
        return Windows(self.gram[-size:, -size:], self.rows, self.inputs, self.outputs)

    def u_at(self, lags: range | list[int]) -> Ints:
        """The columns of the inputs at these lags; lag 0 is the newest tick."""
        return self._columns(lags, np.arange(self.inputs))

    def y_at(self, lags: range | list[int]) -> Ints:
        return self._columns(lags, np.arange(self.inputs, self.channels))

    def both_at(self, lags: range | list[int]) -> Ints:
        return self._columns(lags, np.arange(self.channels))

    def _columns(self, lags: range | list[int], channels: Ints) -> Ints:
        return np.add.outer((self.lags - np.array(lags, dtype=np.int64)) * self.channels, channels).ravel()

    def block(self, *columns: Ints) -> Floats:
        chosen = np.concatenate(columns)
        return self.gram[np.ix_(chosen, chosen)]

    def best_lags(self, *, with_outputs: bool, direct: Bools | None = None) -> tuple[int, float]:
        """The lags with which a regression of the newest output has the least corrected AIC, and that AIC."""
        p, width = self.outputs, self.channels if with_outputs else self.inputs
        present = self.u_at([0])[direct] if direct is not None else self.u_at([])
        past = (self.both_at if with_outputs else self.u_at)(range(1, self.lags + 1))
        last = root(self.block(present, past, self.y_at([0])))[-p:]
        steps = last[:, len(present) : -p].reshape(p, self.lags, width).transpose(1, 0, 2)
        gains = steps @ steps.transpose(0, 2, 1)
        left = np.cumsum(gains[::-1], axis=0)[::-1] - gains + last[:, -p:] @ last[:, -p:].T
        left += 100 * RIDGE * self.rows * np.eye(p)
        sizes = len(present) + 1 + width * np.arange(1, self.lags + 1)
        penalty = 2 * p * sizes * self.rows / np.maximum(self.rows - sizes - p - 1, 1e-9)
        scores = self.rows * np.linalg.slogdet(left)[1] + penalty
        return int(np.argmin(scores)) + 1, float(scores.min())

    def misfit(self, markov: Floats) -> float:
        """-2 log likelihood of the plant with these Markov parameters, (lags + 1, outputs, inputs).

        What the inputs in the window leave unexplained is noise and the response to earlier inputs. A free
        autoregression takes up both, so this holds in closed loop and for unstable plants too.
        """
        depth, p = self.lags + 1, self.outputs
        lag = np.subtract.outer(np.arange(depth), np.arange(depth))
        residual = np.zeros((depth, p, depth, self.channels))
        residual[..., : self.inputs] = -(markov[lag] * (lag >= 0)[..., None, None]).transpose(0, 2, 1, 3)
        residual[np.arange(depth), :, np.arange(depth), self.inputs :] = np.eye(p)
        flat = residual.reshape(depth * p, -1)
        gram = flat @ self.gram @ flat.T
        if not np.trace(gram) < 1e100:
            return np.inf
        left = np.diag(root(gram))[-p:] ** 2 + 1e3 * RIDGE * self.rows
        return float(self.rows * np.log(left).sum())


def root(gram: Floats) -> Floats:
    """The lower Cholesky factor of a matrix of sums that may be singular."""
    diagonal = np.maximum(np.diag(gram), 1e-9 * np.abs(np.diag(gram)).mean() + 1e-100)
    try:
        return np.linalg.cholesky(gram + np.diag(RIDGE * diagonal))
    except np.linalg.LinAlgError:  # Sums over an output that grew by many decades lose more to rounding.
        lowest = np.linalg.eigvalsh(gram / np.sqrt(np.outer(diagonal, diagonal)))[0]
        return np.linalg.cholesky(gram + np.diag((10 * RIDGE - 2 * min(lowest, 0)) * diagonal))


def regress(gram: Floats, size: int) -> tuple[Floats, Floats]:
    """The coefficients of the later columns on the first ``size``, a row each, and a root of what is left."""
    factor = root(gram)
    solved = solve_triangular(factor[:size, :size], factor[size:, :size].T, lower=True, trans="T")
    return solved.T, factor[size:, size:]


@dataclass(frozen=True)
class Signals:
    """``[u, y]`` by row with no value missing, and the (first, end) rows of each run.

    With ``rest``, each run is known to start after a long stay at those values.
    """

    values: Floats
    spans: Ints
    inputs: int
    rest: Floats | None = None

    @classmethod
    def of(cls, data: Data, from_rest: bool = False) -> Signals:
        """The prepared record, with short gaps filled in and long ones ending a run."""
        values, m, scaling = np.column_stack([*data.u.T, *data.y.T]), len(data.inputs), data.scaling
        rest = -np.append(scaling.u_center / scaling.u_scale, scaling.y_center / scaling.y_scale)
        ends = np.append(data.starts[1:], data.rows)
        if from_rest:
            for channel, ticks in enumerate(data.delay):
                for first, end in zip(data.starts, ends, strict=True):
                    values[first : min(first + ticks, end), channel] = rest[channel]
        missing = np.isnan(values)
        if not missing.any():
            return cls(values, np.column_stack([data.starts, ends]), m, rest if from_rest else None)
        blind = any_by_row(missing[:, :m]) | ~any_by_row(~missing[:, m:])
        usable = np.ones(data.rows, dtype=bool)
        for first, end in zip(data.starts, ends, strict=True):
            gaps = stretches(blind[first:end]) + first
            at_edge = ((gaps[:, 0] == first) | (gaps[:, 1] == end)) & (not from_rest)
            for start, stop in gaps[(gaps[:, 1] - gaps[:, 0] > _LONGEST_BRIDGE) | at_edge]:
                usable[start : end if from_rest else stop] = False
        signals = cls(interpolated(values), _spans(usable, data.starts), m, rest if from_rest else None)
        intact = cls(signals.values, _spans(~any_by_row(missing), data.starts), m)
        if missing[usable].any() and intact.count(3) < 0.05 * data.rows:
            # With hardly a whole window to start from, only the likelihood can say what lies in the gaps.
            guide = identify(data, Question(delay=tuple(data.delay), feedthrough=None))[0].fit
            np.copyto(signals.values[:, m:], guide.prediction, where=missing[:, m:] & data.covered[:, None])
            intact = Signals(signals.values.copy(), signals.spans, m)
        return signals._filled(missing & usable[:, None], intact)

    @property
    def channels(self) -> int:
        return int(self.values.shape[1])

    def count(self, lags: int) -> int:
        """How many windows have this many lags."""
        lost = lags if self.rest is None else 0
        return int(np.maximum(self.spans[:, 1] - self.spans[:, 0] - lost, 0).sum())

    def most_lags(self, limit: int, rows_per_column: float = 3) -> int:
        """The most lags, up to ``limit``, that leave enough windows; 0 if even one lag does not."""
        least = 0.3 * self.count(1)
        longest = int((self.spans[:, 1] - self.spans[:, 0]).max(initial=0))
        lags = min(limit, longest - 1)
        while lags > 0 and self.count(lags) < max(least, rows_per_column * (lags + 1) * self.channels):
            lags -= 1
        return max(lags, 0)

    def lags_in_sight(self, limit: int) -> int:
        """The most lags, up to ``limit``, that let each input's moves pass through every lag.

        A run's first rows are never a window's newest, so a longer window would miss an early step.
        """
        if self.rest is not None or limit < 3:
            return limit
        moves = np.zeros((4 * limit, self.inputs))
        for first, end in self.spans[:100]:
            steps = np.diff(self.values[first : min(end, first + len(moves)), : self.inputs], axis=0)
            moves[: len(steps)] += steps**2
        seen = np.cumsum(moves[::-1], axis=0)[::-1]
        return int(np.clip(np.all(seen >= 0.1 * seen[0], axis=1).sum() - 1, 2, limit))

    def require(self, lags: int) -> None:
        needed = (lags + 1) * self.channels + 2
        if self.count(lags) < needed:
            raise NotIdentifiableError(
                f"This model needs at least {needed} stretches of {lags + 1} samples in a row, and the "
                f"record has {self.count(lags)}. Record for longer, ask for a lower order, or use pem, which "
                "bridges any gap."
            )

    def windows(self, lags: int) -> Windows:
        """The sums over all windows, in time linear in ``lags``: each block follows from its upper left
        neighbour by the runs' ends alone."""
        self.require(lags)
        values, spans = (self.values, self.spans) if self.rest is None else self._padded(self.rest, lags)
        q, spans = self.channels, spans[spans[:, 1] - spans[:, 0] > lags]
        gram = np.zeros(((lags + 1) * q,) * 2)
        gram[:q], oldest = _correlations(values, spans, lags)
        change, drift = np.zeros((lags * q,) * 2), np.zeros(lags * q)
        for some in np.array_split(spans, len(spans) // 1000 + 1):
            for sign, firsts in (-1, some[:, 0]), (1, some[:, 1] - lags):
                edges = values[firsts[:, None] + np.arange(lags)].reshape(len(some), lags * q)
                change += sign * (edges.T @ edges)
                drift += sign * edges.sum(axis=0)
        for at in range(0, lags * q, q):
            gram[at + q : at + 2 * q, at + q :] = gram[at : at + q, at:-q] + change[at : at + q, at:]
        sums = np.cumsum(np.vstack([oldest, drift.reshape(lags, q)]), axis=0).ravel()
        rows = self.count(lags)
        gram = np.triu(gram) + np.triu(gram, 1).T - np.outer(sums, sums) / rows
        return Windows(gram, rows, self.inputs, q - self.inputs)

    def filtered(self, taps: Floats) -> tuple[Floats, Ints]:
        """``taps`` applied to every window, less the mean, and the newest row of each window."""
        lags = taps.shape[1] // self.channels - 1
        newest = np.concatenate([np.arange(first + lags, end) for first, end in self.spans])
        out = np.zeros((len(self.values) - lags, len(taps)))
        for age, tap in enumerate(np.split(taps, lags + 1, axis=1)):
            out += self.values[age : age + len(out)] @ tap.T
        out = out[newest - lags]
        return out - out.mean(axis=0), newest

    def _padded(self, rest: Floats, lags: int) -> tuple[Floats, Ints]:
        lead = np.tile(rest, (lags, 1))
        values = np.vstack([part for first, end in self.spans for part in (lead, self.values[first:end])])
        ends = np.cumsum(self.spans[:, 1] - self.spans[:, 0] + lags)
        return values, np.column_stack([np.append(0, ends[:-1]), ends])

    def _filled(self, missing: Bools, intact: Signals) -> Signals:
        """Stochastic EM on a joint autoregression of all channels.

        Each missing value is drawn from its distribution given the rest. Its best guess would be too
        smooth, and bias every regression.
        """
        plain = Signals(self.values, self.spans, self.inputs)
        limit = plain.most_lags(max(2, min(20, 80 // self.channels)), rows_per_column=6)
        if not missing.any() or limit == 0:
            return self
        rng, seen = np.random.default_rng(0), intact.most_lags(limit, rows_per_column=6)
        rounds = 3 + int(min(25 * missing.mean(axis=0).max(), 12))
        for index in range(rounds):
            windows = intact.windows(seen) if seen and index == 0 else plain.windows(limit)
            lags = min(windows.lags, 2 * windows.best_lags(with_outputs=True)[0])
            plain._draw(missing, windows.latest(lags), rng)
        return self

    def _draw(self, missing: Bools, windows: Windows, rng: np.random.Generator) -> None:
        """Redraw the missing values in place."""
        from scipy.sparse.linalg import spsolve

        q, lags = self.channels, windows.lags
        whiten = solve_triangular(root(windows.gram / windows.rows), np.eye(len(windows.gram)), lower=True)
        taps = whiten[-q:]
        errors, newest = self.filtered(taps)
        position = np.full(len(self.values) + lags, -1)
        position[newest] = np.arange(len(newest))
        rows, channels = np.nonzero(missing)
        reached = position[rows[:, None] + np.arange(lags + 1)]
        unknown, lag = np.nonzero(reached >= 0)
        entries = taps[:, (lags - lag) * q + channels[unknown]]
        places = (reached[unknown, lag] * q + np.arange(q)[:, None]).ravel(), np.tile(unknown, q)
        effect = sparse.csc_array((entries.ravel(), places), shape=(errors.size, len(rows)))
        # A weak pull toward the mean settles values that the windows leave open, as at a run's start.
        loose = np.where((reached[:, 0] < 0), 1.0, 1e-6)
        pull = effect.T @ (rng.normal(size=errors.size) - errors.ravel())
        pull += np.sqrt(loose) * rng.normal(size=len(rows)) - loose * self.values[missing]
        normal = (effect.T @ effect + sparse.diags_array(loose)).tocsc()
        self.values[missing] += spsolve(normal, pull, permc_spec="NATURAL")


@dataclass(frozen=True)
class Survey:
    """What a first long regression says of a record."""

    data: Data
    signals: Signals
    longest: Windows
    direct: Bools  # The inputs that act on the outputs within the tick.

    @classmethod
    def of(
        cls, data: Data, columns: int, least: int = 1, rows_per_column: float = 3, from_rest: bool = False
    ) -> Survey:
        """With windows of about ``columns`` if the record allows, and of ``least`` lags in any case."""
        signals = Signals.of(data, from_rest)
        lags = signals.most_lags(max(columns // signals.channels - 1, 6), rows_per_column)
        lags = signals.lags_in_sight(lags)
        return cls(
            data,
            signals,
            signals.windows(max(lags, least)),
            find_feedthrough(data).inputs & (data.delay == 0),
        )

    @cached_property
    def memory(self) -> int:
        """How many lags predict the output."""
        return self.longest.best_lags(with_outputs=True)[0]

    @cached_property
    def feedback(self) -> bool:
        """Whether an input follows past outputs, by an F test."""
        windows = self.longest.latest(min(self.longest.lags, 2 * self.memory + 2))
        past = range(1, windows.lags + 1)
        own, outputs = windows.u_at(past), windows.y_at(past)
        last = root(windows.block(own, outputs, windows.u_at([0])))[-windows.inputs :, len(own) :] ** 2
        free = max(windows.rows - len(own) - len(outputs) - 1, 1)
        noise = last[:, len(outputs) :].sum(axis=1) / free + 1e4 * RIDGE
        return bool(fdtrc(len(outputs), free, last[:, : len(outputs)].mean(axis=1) / noise).min() < 1e-4)

    @cached_property
    def narrow_band(self) -> bool:
        """Whether an input follows all but exactly from its own past, as a few sines or a smooth sweep do."""
        windows = self.longest.latest(min(self.longest.lags, 30))
        inputs = windows.block(windows.u_at(range(windows.lags, -1, -1)))
        surprise = np.diag(root(inputs)) ** 2 / (np.diag(inputs) + 1e-100)
        return bool(surprise[-windows.inputs :].min() < 1e-3)

    def windows(self, lags: int) -> Windows:
        """Windows of this many lags, summed afresh only if that gains rows."""
        if lags <= self.longest.lags and self.signals.count(lags) < 1.01 * self.longest.rows:
            return self.longest.latest(lags)
        return self.signals.windows(lags)


def _spans(usable: Bools, starts: Ints) -> Ints:
    linked = usable[:-1] & usable[1:]
    linked[starts[1:] - 1] = False
    return stretches(linked) + np.array([0, 1])


def _correlations(values: Floats, spans: Ints, lags: int) -> tuple[Floats, Floats]:
    """Over all windows, the sum of the oldest tick's outer product with the window, and of that tick.

    The rows pass in overlapping blocks, whose cross spectra are summed.
    """
    q, size = values.shape[1], 1 << (8 * lags + 63).bit_length()
    hop, opens = size - lags, np.zeros(len(values) + size, dtype=bool)
    for first, end in spans:
        opens[first : end - lags] = True
    spectra, oldest = np.zeros((size // 2 + 1, q, q), complex), np.zeros(q)
    stride = hop * max(_CHUNK // (size * q), q, 8)
    for first in range(0, len(values), stride):
        chunk = values[first : first + stride + lags]
        count = -(-min(stride, len(chunk)) // hop)
        padded = np.zeros((q, count * hop + lags))
        padded[:, : len(chunk)] = chunk.T
        openers = padded[:, : count * hop] * opens[first : first + count * hop]
        left = fft.rfft(openers.reshape(q, count, hop), size).conj()
        right = fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, size, axis=1)[:, ::hop])
        spectra += left.transpose(2, 0, 1).copy() @ right.transpose(2, 1, 0).copy()
        oldest += openers.sum(axis=1)
    return fft.irfft(spectra, axis=0)[: lags + 1].transpose(1, 0, 2).reshape(q, -1), oldest
