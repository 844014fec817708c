"""Tests of a fit's prediction errors. They hold in closed loop too, for they look only at the past."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from excite_solvers.estimation import basis
from excite_solvers.estimation.dense import inverse_root, solve
from excite_solvers.estimation.likelihood import Fit
from excite_solvers.schema import Complexes, Floats, Ints

LEVEL = 1e-4  # Of the residual tests. A session repeats them many times.
CHANGE_LEVEL = 1e-7
EARLY = 3  # Ticks before its dead time ends in which an input is also checked for an effect.


def p_value(statistic: float, dof: float) -> float:
    return float(chdtrc(dof, max(statistic, 0))) if dof > 0 else 1.0


@dataclass(frozen=True)
class ErrorModel:
    """A flexible regression of the whitened errors on past inputs and past errors.

    It finds what the model has missed, and its variance says how much could be missed without showing.
    """

    banks: Floats  # The poles of the filter bank for the inputs, and of that for the errors.
    lead: Ints  # The shift of each input.
    gram: Floats  # Of [past inputs, past errors, 1, errors].
    outputs: int
    fitted: int = 0  # The regressors that the fit has already taken out of the errors.
    absorbed: float = 0.0  # The entries of initial states that it has fitted to them.
    overlap: float = 0.0  # The sum of their correlations from one row to the next.

    @classmethod
    def of(cls, fit: Fit, measures_state: bool = False) -> ErrorModel:
        """A measured state leaves little to look for, so it gets small banks."""
        data, m, p = fit.data, fit.system.inputs, fit.system.outputs
        affordable = min(160 / (m + p), data.counts.max() / (2.5 * (m + p)))
        sections = max(int(min(4 if measures_state else 14, affordable)), 1)
        span = min(np.diff(data.starts, append=data.rows).max(), 2 * data.weight.sum())
        # Errors summed over a long time wander like a random walk, and then fool a chi-square test.
        brief = span / (25 * p)
        slowest = min(brief, 30) if measures_state else span / 3
        banks = np.array([basis.multiscale(sections, each, 0.5) for each in (slowest, min(brief, slowest))])
        return cls.over(fit, banks)

    @classmethod
    def over(cls, fit: Fit, banks: Floats, end: int | None = None) -> ErrorModel:
        """With given banks, over the rows before ``end``."""
        data, m, p, sections = fit.data, fit.system.inputs, fit.system.outputs, banks.shape[1]
        lead = np.maximum(data.delay - min(EARLY, sections // 4), 0)
        u, end = data.delayed(lead).u, data.rows if end is None else end
        gram = np.zeros((sections * (m + p) + 1 + p,) * 2)
        for first in range(0, end, 32768):
            rows = slice(first, min(first + 32768, end))
            root, white = np.sqrt(data.weight[rows, None]), fit.white[rows]
            seen = (data.covered[rows] & ~np.isnan(data.y[rows]).all(axis=1))[:, None]
            past = [basis.filtered(banks[0], u[rows]), basis.filtered(banks[1], white / root)]
            columns = np.hstack([*past, np.ones_like(root), white])
            columns[:, :-p] *= root * seen
            gram += columns.T @ columns
        absorbed = len(data.segments) * fit.system.order * bool(fit.system.F.any())
        recent = slice(max(end - 2048, 0), end)
        z = np.column_stack([fit.states[recent], np.nan_to_num(data.u[recent])])
        z -= z.mean(axis=0)
        overlap = 1 + float(np.trace(solve(z.T @ z, z[1:].T @ z[:-1])))
        return cls(banks, lead, gram, p, fit.system.constant + 1, absorbed, overlap)

    @property
    def sections(self) -> int:
        return int(self.banks.shape[1])

    @property
    def rows(self) -> float:
        """How many were summed, by weight."""
        return float(self.gram[-self.outputs - 1, -self.outputs - 1])

    @property
    def _split(self) -> int:
        return self.sections * len(self.lead)

    @cached_property
    def _root(self) -> Floats:
        return inverse_root(self.gram[: -self.outputs, : -self.outputs])

    @cached_property
    def _coefficients(self) -> Floats:
        return self.gram[-self.outputs :, : -self.outputs] @ self._root @ self._root.T

    def _explained(self, columns: slice) -> float:
        cross = self.gram[-self.outputs :, columns] @ inverse_root(self.gram[columns, columns])
        return float(np.vdot(cross, cross))

    @cached_property
    def _total(self) -> float:
        cross = self.gram[-self.outputs :, : -self.outputs] @ self._root
        return float(np.vdot(cross, cross))

    @cached_property
    def independence(self) -> float:
        """The p-value of: past inputs do not predict the errors."""
        rest = self._explained(slice(self._split, -self.outputs))
        return p_value(self._total - rest, self._split * self.outputs)

    @cached_property
    def whiteness(self) -> float:
        """The p-value of: past errors do not predict the errors."""
        rest = self._explained(slice(0, self._split))
        # Errors squeezed into fewer dimensions by the fit explain more of each other by chance.
        squeeze = max(1 - self.fitted / max(self.rows, 1), 0) ** 1.5
        # Each initial state ties the errors of its run together.
        tied = self.sections * self.absorbed**2 / max(self.rows * self.outputs, 1)
        return p_value(squeeze * (self._total - rest) - tied, self.sections * self.outputs**2)

    @property
    def explained_share(self) -> float:
        """Of the errors' variance, beyond chance."""
        chance = (len(self.gram) - self.outputs) * self.outputs
        return (self._total - chance) / max(float(np.trace(self.gram[-self.outputs :, -self.outputs :])), 1)

    @property
    def jitter(self) -> float:
        """The p-value of: the errors do not alternate in sign, as noise on a measured state makes them."""
        p, split = self.outputs, self._split
        # Fitting alone takes this much off. Exact data leave errors far below the floor that whitens them.
        fitted = self.overlap * np.minimum(np.diag(self.gram)[-p:] / max(self.rows, 1), 1)
        lagged = np.diag(self.gram[-p:, split : split + p]) + fitted
        scores = lagged / np.sqrt(np.diag(self.gram)[split : split + p] + 1e-30)
        return min(p_value(scores.sum() ** 2 / p, 1), p * p_value(float(np.max(scores**2)), 1))

    def missed(self, z: Complexes) -> tuple[Complexes, Floats]:
        """The response from inputs to errors, (frequencies, outputs, inputs), and by input its variance
        for each coefficient that it takes to resolve that frequency."""
        bank, shape = basis.frequency_response(self.banks[0], z), (self.sections, len(self.lead))
        coefficients = self._coefficients[:, : self._split].reshape(self.outputs, *shape)
        root = self._root[: self._split].reshape(*shape, -1).transpose(1, 0, 2)
        variance = np.sum((bank.real @ root) ** 2 + (bank.imag @ root) ** 2, axis=2).T
        variance /= np.sum(np.abs(bank) ** 2, axis=1)[:, None]
        return (bank @ coefficients).transpose(1, 0, 2), variance

    def colour(self, z: Complexes) -> float:
        """The peak of the errors' spectrum, where white errors have 1."""
        p = self.outputs
        coefficients = self._coefficients[:, self._split : -1].reshape(p, self.sections, p)
        shaping = np.eye(p)[:, None] + basis.frequency_response(self.banks[1], z) @ coefficients
        return float(np.clip(np.mean(np.sum(np.abs(shaping) ** 2, axis=2), axis=0).max(), 1, 25))


def change_point(fit: Fit) -> int | None:
    """The row at which the errors begin to depend differently on state and input, if there is one."""
    data, p = fit.data, fit.system.outputs
    width = fit.system.constant + 1
    least = 2 * width + 8
    edges = np.append(np.linspace(0, data.rows, 17), [data.rows - 32, data.rows - 128, 32, 128]).astype(int)
    edges = np.unique(edges[(edges >= least) & (edges <= data.rows - least)])
    if len(edges) == 0:
        return None
    # The error of a row answers the state and input of the row before.
    seen = np.sqrt(data.weight[1:]) * data.covered[1:] * ~np.isnan(data.y[1:]).all(axis=1)
    grams = np.zeros((len(edges) + 1, width + p, width + p))
    for gram, first, end in zip(grams, np.append(0, edges), np.append(edges, data.rows - 1), strict=True):
        columns = np.ones((end - first, width + p))
        columns[:, : fit.system.order] = fit.states[first:end]
        columns[:, fit.system.order : width - 1] = np.nan_to_num(data.u[first:end])
        columns[:, :width] *= seen[first:end, None]
        columns[:, width:] = fit.white[first + 1 : end + 1]
        gram[:] = columns.T @ columns
    before = np.cumsum(grams, axis=0)
    sides = np.concatenate([before, before[-1] - before[:-1]])
    rows = np.concatenate([edges, [data.rows], data.rows - edges])
    ridge = np.diag(1e-9 * np.diag(before[-1])[:width] + 1e-30)
    cross = sides[:, :width, width:]
    explained = np.sum(cross * np.linalg.solve(sides[:, :width, :width] + ridge, cross), axis=(1, 2))
    energy = np.trace(sides[:, width:, width:], axis1=1, axis2=2)
    # A side that is merely noisier has not changed.
    explained /= np.maximum(1, (energy - explained) / (p * (rows - width)))
    statistic = explained[: len(edges)] + explained[len(edges) + 1 :] - explained[len(edges)]
    return int(edges[statistic.argmax()]) if p_value(statistic.max(), width * p) < CHANGE_LEVEL else None
