"""A record's runs end to end, without their gross spikes, and the scale of each channel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.estimation.wild import wild_values
from excite_solvers.record import Record, Run
from excite_solvers.results import Finding
from excite_solvers.schema import Bools, Floats, Ints


@dataclass(frozen=True)
class Signals:
    values: Floats  # (samples, outputs + inputs), in the user's units
    age: Ints  # Samples since the start of the run.
    names: tuple[str, ...]
    outputs: int
    center: Floats
    scale: Floats  # 1 for a constant channel
    varies: Bools
    findings: tuple[Finding, ...]

    @classmethod
    def of(cls, record: Record) -> Signals:
        """Raises ``NotIdentifiableError`` for an empty channel or a constant output."""
        values = np.vstack([np.hstack([run.y, run.u]) for run in record.runs])
        age = np.concatenate([np.arange(len(run.y)) for run in record.runs])
        names, outputs = record.outputs + record.inputs, len(record.outputs)
        missing = np.isnan(values).sum(axis=0)
        if missing.max() == len(values):
            raise NotIdentifiableError(
                f"{names[missing.argmax()]} holds no value. Leave it out, or record it again."
            )
        low, middle, high = np.nanquantile(values[:, :outputs], [0.02, 0.5, 0.98], axis=0, method="nearest")
        spikes = np.vstack([_spikes(run, low, middle, high) for run in record.runs])
        values[:, :outputs][spikes] = np.nan
        findings = [
            Finding(code=code, channel=name, message=f"{count} values of {name} {what}, and were not used.")
            for code, counts, what in (
                ("gaps", missing, "are missing"),
                ("spikes", spikes.sum(axis=0), "are spikes"),
            )
            for name, count in zip(names, counts, strict=False)
            if count
        ]
        center, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        varies = scale > 1e-12 * np.abs(center)
        if not varies[:outputs].all():
            raise NotIdentifiableError(f"{names[np.argmin(varies)]} never changes. Check its sensor.")
        return cls(values, age, names, outputs, center, np.where(varies, scale, 1.0), varies, tuple(findings))

    def standard(self) -> Floats:
        """The values with zero mean and unit variance."""
        return (self.values - self.center) / self.scale

    def require_excitation(self) -> None:
        """Refuse an input that is one sine or a ramp, or that follows from the other channels."""
        standard = self.standard()
        rows = np.flatnonzero(self.age >= 2)
        for channel in np.flatnonzero(self.varies[self.outputs :]) + self.outputs:
            name, column = self.names[channel], standard[:, channel]
            if _follows(column[rows], np.column_stack([column[rows - 1], column[rows - 2]])):
                raise NotIdentifiableError(
                    f"{name} is a single sine, ramp or decay, which many models explain equally well. "
                    "Record again with a richer input."
                )
            if _follows(column, standard[:, :channel]):
                raise NotIdentifiableError(
                    f"{name} follows from the other channels, as under feedback with nothing added. "
                    "Add an independent signal to it and record again."
                )


def _follows(target: Floats, sources: Floats) -> bool:
    table = np.column_stack([sources, target])
    table = table[np.isfinite(table).all(axis=1)]
    if len(table) < 2 * table.shape[1]:
        return False
    table -= table.mean(axis=0)
    rest = table[:, -1] - table[:, :-1] @ np.linalg.lstsq(table[:, :-1], table[:, -1])[0]
    return bool(rest.std() < 1e-7 * table[:, -1].std())


def _spikes(run: Run, low: Floats, middle: Floats, high: Floats) -> Bools:
    """Wild outputs that also lie outside the record's range: a lively mode's first samples do not."""
    far = np.abs(run.y - middle) > 1.5 * (high - low)
    if not far.any():
        return far
    spikes = far & wild_values(run.u, run.y)
    # A run that starts far out comes in by degrees, whereas a spike ends at once.
    arriving = np.logical_and.accumulate((run.y <= low) | (run.y >= high))
    return np.asarray(spikes & ~(arriving & (arriving & ~spikes).any(axis=0)))
