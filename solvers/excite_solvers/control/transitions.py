"""A record as steps ``(x, u, x+)``, with their least-squares fit ``x+ = A x + B u + c``."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from excite_solvers.control.algebra import (
    spectral_radius,
    stationary_covariance,
)
from excite_solvers.errors import InvalidInputError, NotIdentifiableError
from excite_solvers.record import Record
from excite_solvers.results import Finding
from excite_solvers.schema import Bools, Floats

# What floating point may add to an equation, as a share of the size of its terms.
ROUNDING = 64 * np.finfo(np.float64).eps
SPIKE_SIGMAS = 10.0


class Transitions:
    """The complete steps of a record whose outputs are the state. None spans two runs or a gap.

    Attributes
    ----------
    series, age
        The rows ``[x, u]`` of all runs, end to end, and the number of each within its run.
    usable, rows
        Whether a step that is used starts at each row, and the rows where one does.
    regressors, targets, residuals
        ``[x, u]`` (T, n + m), ``x+`` (T, n) and the errors of the fit. Centred, if there is an offset.
    theta
        ``[A B]``, (n, n + m).
    whitener
        ``H`` with ``H' H = inv(regressors' regressors)``.
    rounding
        (n,), the equation error that floating point alone can cause.
    """

    def __init__(self, record: Record, *, offset: bool, drop_spikes: bool = False) -> None:
        if not record.inputs:
            raise InvalidInputError("A controller needs an input to act through; give at least one.")
        self.record, self.offset = record, offset
        self.n, self.m = len(record.outputs), len(record.inputs)
        self.series = np.vstack([np.hstack([run.y, run.u]) for run in record.runs])
        self.age = np.concatenate([np.arange(len(run.y)) for run in record.runs])
        self.findings: list[Finding] = []

        known = ~np.isnan(self.series)
        inside = np.append(self.age[1:] > 0, False)
        usable = inside & known.all(axis=1) & np.append(known[1:, : self.n].all(axis=1), False)
        if lost := int(inside.sum() - usable.sum()):
            message = f"{lost} of {inside.sum()} transitions touch a missing value and were left out."
            self.findings.append(Finding(code="gaps", message=message))
        self._fit(usable)
        if drop_spikes:
            self._drop_spikes()

    @property
    def count(self) -> int:
        return len(self.rows)

    @property
    def freedom(self) -> int:
        return self.count - (self.n + self.m + self.offset)

    @property
    def A(self) -> Floats:
        return self.theta[:, : self.n]

    @property
    def B(self) -> Floats:
        return self.theta[:, self.n :]

    @cached_property
    def noise_std(self) -> Floats:
        return np.sqrt(np.sum(self.residuals**2, axis=0) / max(self.freedom, 1)) + self.rounding

    @cached_property
    def reach(self) -> Floats:
        """The covariance to which the record's inputs and noise would drive the state, were it stable.

        It gives the solvers coordinates that follow the units, yet ignore a record's blowing up.
        """
        push = self.B * self.spread[self.n :]
        noise = np.diag((self.noise_std + 1e3 * self.rounding) ** 2)
        return stationary_covariance(self.A / max(1.0, spectral_radius(self.A) / 0.99), push @ push.T + noise)

    @cached_property
    def basis(self) -> Floats:
        """Orthogonal columns of unit mean square that span the regressors and, last, any offset."""
        columns = self.regressors @ self.whitener.T * np.sqrt(self.count)
        return np.column_stack([columns, np.ones(self.count)]) if self.offset else columns

    @cached_property
    def operating_point(self) -> Floats:
        """``[x, u]``: the estimate's equilibrium that is nearest the median of the record."""
        if not self.offset:
            return np.zeros(self.n + self.m)
        middle = self.mean + np.median(self.regressors, axis=0)
        drift = self.target_mean + self.theta @ (middle - self.mean) - middle[: self.n]
        scale = np.concatenate([np.sqrt(np.diag(self.reach)), self.spread[self.n :]])
        balance = (np.eye(self.n, self.n + self.m) - self.theta) * scale / scale[: self.n, None]
        return middle + scale * np.linalg.lstsq(balance, drift / scale[: self.n], rcond=1e-9)[0]

    def closed_loop(self, K: Floats) -> Floats:
        return self.A + self.B @ K

    def place(self, step: int) -> str:
        """Where the state that ends a step is, in words."""
        row = self.rows[step] + 1
        run = f" of run {np.count_nonzero(self.age[:row] == 0) - 1}" if len(self.record.runs) > 1 else ""
        return f"sample {self.age[row]}{run}"

    def _fit(self, usable: Bools) -> None:
        self.usable, self.rows = usable, np.flatnonzero(usable)
        if self.freedom < 0:
            hint = ", or set offset to false if x = 0, u = 0 is an equilibrium"
            raise NotIdentifiableError(
                f"The record has {self.count} complete transitions, and {self.count - self.freedom} are "
                f"needed. Record more{hint if self.offset and self.freedom == -1 else ''}."
            )
        self.regressors, self.targets = self.series[self.rows], self.series[self.rows + 1, : self.n]
        size, target_size = np.abs(self.regressors).max(axis=0), np.abs(self.targets).max(axis=0)
        self.mean, self.target_mean = self._centre(self.regressors), self._centre(self.targets)
        self.spread = np.sqrt(np.mean(self.regressors**2, axis=0))

        size[size == 0] = 1
        left, factor = np.linalg.qr(self.regressors / size)
        _, values, right = np.linalg.svd(factor)
        if values[-1] <= ROUNDING * np.sqrt(self.count) / 8:
            raise NotIdentifiableError(self._why_singular(size, right[-1]))
        self.whitener = np.linalg.inv(factor).T / size  # Triangular, so its axes do not depend on the units.
        self.theta = self.targets.T @ left @ self.whitener
        # One step of refinement keeps the residuals of an exact record below `rounding`.
        self.theta += (self.targets - self.regressors @ self.theta.T).T @ left @ self.whitener
        self.residuals = self.targets - self.regressors @ self.theta.T
        self.rounding = ROUNDING * (np.maximum(target_size, size[: self.n]) + np.abs(self.theta) @ size)

    def _centre(self, table: Floats) -> Floats:
        mean = np.zeros(table.shape[1])
        for _ in range(2 if self.offset else 0):  # The second pass removes the first one's rounding.
            part = table.mean(axis=0)
            table -= part
            mean += part
        return mean

    def _why_singular(self, size: Floats, tie: Floats) -> str:
        names = np.array([*self.record.outputs, *self.record.inputs])
        if (still := self.spread <= ROUNDING * size).any():
            return f"{', '.join(names[still])} never changes. Excite it, or leave it out of the record."
        tied = np.abs(tie) * self.spread / size
        return (
            f"{', '.join(names[tied > 1e-3 * tied.max()])} move in lockstep, so the record cannot tell their "
            "effects apart. Add an independent signal to each input, also under feedback; leave out a "
            "duplicated channel; and cut a run that blows up into short ones."
        )

    def _drop_spikes(self) -> None:
        before, spikes = self.count, 0
        for _ in range(5):
            sigma = np.quantile(np.abs(self.residuals), 0.9, axis=0) / 1.645 + self.rounding
            jumps = self.rows[(np.abs(self.residuals) > SPIKE_SIGMAS * sigma).any(axis=1)]
            usable = self.usable.copy()
            usable[jumps] = usable[jumps + 1] = False  # A wrong value also starts the next step.
            if not len(jumps) or usable.sum() < max(0.9 * before, 5 * (self.n + self.m)):
                break
            spikes += 1 + int(np.count_nonzero(np.diff(jumps) > 1))
            self._fit(usable)
        if spikes:
            message = (
                f"{spikes} spikes were left out, with the {before - self.count} transitions around them."
            )
            self.findings.append(Finding(code="spikes", message=message))
