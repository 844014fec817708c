"""Spikes judged against a model's predictions, which also readmits values that only looked wild."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from excite_solvers.estimation.likelihood import Fit, evaluate
from excite_solvers.schema import Bools, Floats

GATE = 6.0  # In robust standard deviations.
LONGEST_BURST = 16  # More outliers than this, close together, are something that the plant did.
TAIL = 32
STRAYING = 6  # This many outliers in the last TAIL rows: the plant has left the model.


def screened(fit: Fit) -> Bools:
    """The spikes that this fit's system sees in the data as logged."""
    for _ in range(4):
        spikes = _isolated(_outliers(fit))
        if np.array_equal(spikes, fit.data.spikes):
            break
        # A spike also throws off the predictions after it, which recover once it is left out.
        fit = evaluate(fit.system, replace(fit.data, spikes=spikes), fit.noise)
    return spikes


def straying(fit: Fit) -> bool:
    """Whether the latest rows keep missing their predictions."""
    return bool(_outliers(fit)[-TAIL:].sum(axis=0).max() >= STRAYING)


def _outliers(fit: Fit) -> Bools:
    data = fit.data
    error = np.abs(data.measured - fit.prediction)
    error[~data.covered] = np.nan
    score = error * np.sqrt(data.weight[:, None] / (np.diag(fit.noise) + fit.excess_variance))
    outliers = np.zeros(error.shape, dtype=bool)
    recent = slice(-int(min(3 * data.weight.sum() + 1, data.rows)), None)
    for channel in np.flatnonzero(np.fmax.reduce(score, axis=0, initial=0) > GATE * 0.75):
        sample = score[recent, channel][:: data.rows // 16384 | 1]
        sample = sample[~np.isnan(sample)]
        spread = float(np.quantile(sample, 0.8)) / 1.28 if len(sample) else np.inf
        floor = GATE * np.sqrt(data.floor[channel])
        far = (score[:, channel] > GATE * (1 + 10 / data.rows) * spread) & (error[:, channel] > floor)
        if far.any():
            outliers[:, channel] = far & (error[:, channel] > 1.5 * _resolution(data.measured[:, channel]))
    # Readmit a masked value only if it fits; where no prediction exists, the first judgement stands.
    unjudged = np.isnan(score) | (score > GATE)
    return outliers | (data.spikes & unjudged)


def _resolution(values: Floats) -> float:
    levels = np.unique(values[~np.isnan(values)])
    return float(np.diff(levels).min()) if 2 < len(levels) < len(values) / 2 else 0.0


def _isolated(outliers: Bools) -> Bools:
    spikes = outliers.copy()
    for channel in np.flatnonzero(outliers.any(axis=0)):
        rows = np.flatnonzero(outliers[:, channel])
        cluster = np.cumsum(np.diff(rows, prepend=rows[0]) > 6)
        spikes[rows[np.bincount(cluster)[cluster] > LONGEST_BURST], channel] = False
    return spikes
