"""A record as the regression of each node on the past of every channel."""

from __future__ import annotations

import numpy as np
from numpy.polynomial.legendre import legvander

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation.wild import wild_values
from excite_solvers.graphs.pruning import Regression, used
from excite_solvers.record import Record
from excite_solvers.results import Finding
from excite_solvers.schema import Floats, Ints

FEWEST_ROWS = 12
HIGHEST_DEGREE = 30
STRIDE = 16
CHUNK = 256 * STRIDE


class Lagged:
    """The channels, outputs first, centred and scaled, with the runs end to end.

    Attributes
    ----------
    series, age
        (samples, channels) with NaN for what is missing, and each row's number within its run.
    rows
        The rows whose equations choose the candidate edges.
    filled
        Whether those rows include interpolated values, because too few are complete in every channel.
    gram
        The centred products, over ``rows``, of ``blocks`` blocks of ``lags`` columns and then of the nodes'
        present values. Each channel's lags form a block. Further blocks hold the Legendre polynomials in
        time up to ``degree``, which stand for a slow outside input.
    """

    def __init__(self, record: Record, lags: int, *, drift: bool) -> None:
        self.lags, self.nodes = lags, len(record.outputs)
        self.names = [*record.outputs, *record.inputs]
        self.age = np.concatenate([np.arange(len(run.y)) for run in record.runs])
        self.findings: list[Finding] = []
        self.series = self._standardised(record)
        self.channels = len(self.names)

        missing = np.isnan(self.series)
        rows = np.flatnonzero(self.age >= lags)
        holes = np.concatenate([[0], np.cumsum(missing.sum(axis=1))])
        holes = holes[rows] - holes[rows - lags] + missing[rows, : self.nodes].sum(axis=1)
        self.filled = np.count_nonzero(holes == 0) < 0.9 * len(rows)
        self.rows = rows[holes <= (self.channels * lags / 2 if self.filled else 0)]
        if len(self.rows) < FEWEST_ROWS:
            raise NotIdentifiableError(
                f"Only {len(self.rows)} samples have {lags} earlier ones in their run, and {FEWEST_ROWS} are "
                "needed. Lower lags, or record longer runs with fewer missing values."
            )
        self._whole = self.series.copy(order="F")
        for column, absent in zip(self._whole.T, missing.T, strict=True):
            column[absent] = np.interp(np.flatnonzero(absent), np.flatnonzero(~absent), column[~absent])

        self.degree = min(HIGHEST_DEGREE, len(self.rows) // 15) if drift else 0
        self.blocks = self.channels + -(-self.degree // lags)
        self.width = self.blocks * lags
        self._products, parts = np.zeros((self.width + self.nodes,) * 2), [np.zeros(self.width + self.nodes)]
        for rows in np.split(self.rows, np.arange(CHUNK, len(self.rows), CHUNK)):
            table = self._columns(rows)
            self._products += table.T @ table
            parts.append(np.add.reduceat(table, np.arange(0, len(rows), STRIDE)))
        self._running_sums = np.cumsum(np.vstack(parts), axis=0)  # At every STRIDE-th row, and at the end.
        total = self._running_sums[-1]
        self.gram = self._products - np.outer(total, total / len(self.rows))

    def regression(self, node: int, cuts: Ints) -> Regression:
        """A node's least squares over ``rows``, with a level of its own between each two cuts."""
        gram, target = self.gram, self.width + node
        if len(cuts):
            strides, extra = np.divmod(cuts, STRIDE)
            offsets = np.arange(STRIDE)
            near = self._columns(self.rows.take((STRIDE * strides[:, None] + offsets).ravel(), mode="clip"))
            before = np.einsum("cr,crk->ck", offsets < extra[:, None], near.reshape(len(cuts), STRIDE, -1))
            sums = np.diff(
                self._running_sums[strides] + before, axis=0, prepend=0, append=self._running_sums[-1:]
            )
            gram = self._products - sums.T / np.diff(cuts, prepend=0, append=len(self.rows)) @ sums
        cross = gram[target, : self.width].reshape(-1, self.lags)
        square = gram[: self.width, : self.width]
        return Regression(square, cross, gram[target, target], len(self.rows) - len(cuts) - 1)

    def with_drift(self, orders: Ints, degree: int) -> Ints:
        """``orders`` for the channels, and every polynomial up to this degree."""
        drift = np.clip(degree - self.lags * np.arange(self.blocks - self.channels), 0, self.lags)
        return np.append(orders[: self.channels], drift)

    def table(self, node: int, orders: Ints) -> Floats:
        """Over ``rows``: the lags that ``orders`` selects and, last, the node."""
        return self._select(self._whole, self.rows, node, orders)

    def complete_table(self, node: int, orders: Ints) -> tuple[Floats, Ints]:
        """The same columns over every row where all of them were measured, and those rows."""
        rows = np.flatnonzero(self.age >= orders[: self.channels].max())
        table = self._select(self.series, rows, node, orders)
        complete = ~np.isnan(table).any(axis=1)
        return table[complete], rows[complete]

    def _select(self, series: Floats, rows: Ints, node: int, orders: Ints) -> Floats:
        chosen = used(orders, self.lags)
        past = np.argwhere(chosen[: self.channels])
        columns = [series[:, channel].take(rows - (lag + 1)) for channel, lag in past]
        if len(drift := np.flatnonzero(chosen[self.channels :])):
            columns.extend(self._polynomials(rows, drift[-1] + 1).T[drift])
        return np.array([*columns, series[:, node].take(rows)]).T

    def _polynomials(self, rows: Ints, degree: int) -> Floats:
        return np.asarray(legvander(2 * rows / (len(self.series) - 1) - 1, degree)[:, 1:])

    def _columns(self, rows: Ints) -> Floats:
        table, split = np.zeros((len(rows), self.width + self.nodes)), self.channels * self.lags
        for lag in range(self.lags):
            table[:, lag : split : self.lags] = self._whole[rows - lag - 1]
        table[:, split : split + self.degree] = self._polynomials(rows, self.degree)
        table[:, self.width :] = self._whole[rows, : self.nodes]
        return table

    def _standardised(self, record: Record) -> Floats:
        series = np.vstack([np.hstack([run.y, run.u]) for run in record.runs])
        missing = np.isnan(series)
        if (empty := missing.all(axis=0)).any():
            raise NotIdentifiableError(f"{self.names[empty.argmax()]} has no values. Leave it out.")
        if missing.any():
            self._note("gaps", f"{missing.sum()} values are missing; no final fit uses an equation with one.")
        spikes = wild_values(series[:, self.nodes :], series[:, : self.nodes])
        series[:, : self.nodes][spikes] = np.nan
        for node in np.flatnonzero(spikes.any(axis=0)).tolist():
            self._note("spikes", f"{spikes[:, node].sum()} spikes in {self.names[node]} were left out.", node)

        self.mean, self.scale = np.nanmean(series, axis=0), np.nanstd(series, axis=0)
        still = np.nanmax(series, axis=0) == np.nanmin(series, axis=0)
        for channel in np.flatnonzero(still).tolist():
            self._note(
                "constant_channel", f"{self.names[channel]} never changes, so it has no edges.", channel
            )
        self.mean[still], self.scale[still] = np.nanmax(series[:, still], axis=0), 1
        return np.asfortranarray((series - self.mean) / self.scale)

    def _note(self, code: str, message: str, channel: int | None = None) -> None:
        name = None if channel is None else self.names[channel]
        self.findings.append(Finding(code=code, channel=name, message=message))
