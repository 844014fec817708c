"""What the switched methods share: their parameters, and the way from a record to a result."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import Field

from excite_solvers.errors import InvalidInputError, NotIdentifiableError, TooLargeError
from excite_solvers.record import Record
from excite_solvers.registry import Shape, report_progress
from excite_solvers.results import Finding
from excite_solvers.results.switched import SwitchedResult
from excite_solvers.schema import Floats, Ints, Strict
from excite_solvers.switched.bound import default_bound, meet_bound
from excite_solvers.switched.likelihood import Estimate, polish
from excite_solvers.switched.points import Modes, Points
from excite_solvers.switched.refit import Fit, clearly_shorter, improve, inliers, relabel, search
from excite_solvers.switched.signals import Signals
from excite_solvers.switched.structure import MOST_LAGS, MOST_MODES, choose_structure

MOST_PARAMETERS = 200
MOST_CELLS = 20_000_000  # Samples times parameters: the refit's Jacobian.


class SwitchedParams(Strict):
    modes: int | None = Field(
        default=None, ge=1, le=10, description=f"Number of modes. Default: chosen, up to {MOST_MODES}."
    )
    na: int | None = Field(
        default=None, ge=0, le=20, description=f"Past outputs in a mode. Default: chosen, up to {MOST_LAGS}."
    )
    nb: int | None = Field(
        default=None,
        ge=0,
        le=20,
        description=f"Past values of each input. Default: chosen, up to {MOST_LAGS}.",
    )
    offset: bool = Field(default=True, description="Give each mode a constant, for the operating point.")
    refit: bool = Field(default=True, description="Refine the method's answer by maximum likelihood.")
    smooth: bool | None = Field(
        default=None, description="Let labels profit from modes that last. Default: with the refit."
    )
    noise_bound: float | None = Field(
        default=None, gt=0, description="Bound on the equation error, in the output's units."
    )

    def size(self, shape: Shape) -> tuple[int, int]:
        """Modes and the dimension of a point, taking the least for whatever is left open."""
        na, nb = (1 if order is None else order for order in (self.na, self.nb))
        return self.modes or 1, 1 + na + nb * shape.inputs + self.offset


def size_limit(shape: Shape, params: SwitchedParams) -> str | None:
    modes, dimension = params.size(shape)
    parameters = modes * (dimension - 1)
    if parameters > MOST_PARAMETERS:
        return f"{parameters} parameters is past the limit of {MOST_PARAMETERS}. Use fewer modes or lags."
    if shape.samples * parameters > MOST_CELLS:
        return (
            f"With {parameters} parameters the limit is {MOST_CELLS // parameters:,} samples. "
            "Fit a part of the record, or a smaller model."
        )
    return None


class Problem:
    """A record prepared for one of the methods, which proposes modes and hands them to ``finish``."""

    def __init__(
        self, record: Record, params: SwitchedParams, limit: Callable[[Shape, Any], str | None]
    ) -> None:
        if len(record.outputs) != 1:
            raise InvalidInputError(
                f"A switched ARX model has one output, not {len(record.outputs)}. Fit each on its own."
            )
        self.record, self.params, self.signals = record, params, Signals.of(record)
        nb = params.nb if record.inputs else 0
        if params.na == nb == 0 and not params.offset:
            raise InvalidInputError("This model has no parameter. Raise na or nb.")
        if nb != 0:
            if not self.signals.varies.all():
                name = self.signals.names[np.argmin(self.signals.varies)]
                raise NotIdentifiableError(f"{name} never changes, so its effect is unknown. Leave it out.")
            self.signals.require_excitation()
        structure = choose_structure(self.signals, params.modes, params.na, nb, offset=params.offset)
        if excess := limit(Shape.of(record), params.model_copy(update=structure._asdict())):
            raise TooLargeError(excess)
        self.count = structure.modes
        self.points = Points.of(self.signals, structure.na, structure.nb, offset=params.offset)
        if len(self.points) < (needed := 2 * self.count * self.points.dimension):
            raise NotIdentifiableError(
                f"This model needs {needed} complete equations and the record has {len(self.points)}. "
                "Record longer, or use fewer modes or lags."
            )
        if not _determined(self.points.r):
            raise NotIdentifiableError(
                "The past outputs and inputs depend on one another. Lower na or nb, or use a richer input."
            )
        self.findings = list(self.signals.findings)
        self.noise_bound = params.noise_bound
        report_progress(0.3)

    @cached_property
    def pilot(self) -> Fit:
        """A fit by local search, which owes nothing to the method."""
        return improve(self.points, search(self.points, self.count), smooth=self.params.smooth is not False)

    def bound(self) -> float:
        """The bound on the scaled equation error, for a method that cannot do without one."""
        if self.noise_bound is None:
            self.noise_bound = default_bound(self.points, self.pilot.modes) * float(self.signals.scale[0])
            self.note("estimated_bound", f"No noise_bound was given; {self.noise_bound:.3g} fits the data.")
        return self.noise_bound / float(self.signals.scale[0])

    def note(self, code: str, message: str) -> None:
        self.findings.append(Finding(code=code, channel=self.record.outputs[0], message=message))

    def finish(self, modes: Modes, **evidence: Any) -> SwitchedResult:
        """Refit and smooth as asked, check the model, and return to the user's units."""
        report_progress(0.7)
        points, estimate = self.points, None
        if self.params.refit:
            estimate = self._refit(modes)
            modes = estimate.modes
            if self.noise_bound is not None:
                modes = meet_bound(points, modes, self.bound())
        elif self.params.smooth:
            gains = np.linalg.norm(modes.normals[:, : points.noisy], axis=1)
            modes = Modes(modes.normals, relabel(points, modes, gains, smooth=True)[0])
        if (left := points.errors(modes)[inliers(points, modes)].std()) > 0.25:
            self.note(
                "poor_fit",
                f"One step ahead, the error is {left:.0%} of the output's spread. Unless the noise is "
                "that large, raise modes, na or nb.",
            )
        return self._result(modes, estimate, evidence)

    def _refit(self, modes: Modes) -> Estimate:
        points, smooth = self.points, self.params.smooth is not False
        fit = improve(points, modes, smooth=smooth)
        if clearly_shorter(self.pilot.length, fit.length, points):
            fit = self.pilot
            self.note(
                "restarted", "The method's answer led to a poor fit; the refit's own start replaced it."
            )
        if not all(_determined(points.r[fit.modes.labels == mode]) for mode in range(self.count)):
            raise NotIdentifiableError(
                f"The data do not determine {self.count} modes of this order. Lower modes, na or nb, or "
                "record longer in each mode."
            )
        if self.count > 1:
            fewer = [points.nearest(np.delete(fit.modes.normals, mode, axis=0)) for mode in range(self.count)]
            closest = min(fewer, key=lambda rest: np.abs(points.errors(rest)).sum())
            if not clearly_shorter(fit.length, improve(points, closest, smooth=smooth).length, points):
                self.note("spare_mode", "One mode fewer explains the data as well. Lower modes.")
        estimate = polish(points, fit.modes, smooth=smooth)
        if outliers := np.count_nonzero(~inliers(points, estimate.modes)):
            self.note(
                "outliers",
                f"{outliers} equations fit no mode and were left out of the fit. They are spikes, or belong "
                "to a further mode; see residual.",
            )
        # The input's coefficients are judged by themselves, since they may be far smaller than the others.
        b = slice(points.na, points.dimension - 1 - points.offset)
        sizes = np.linalg.norm(estimate.modes.normals[:, 1:][:, b], axis=1)
        if (estimate.std[:, : points.na] > 0.1).any() or (
            np.linalg.norm(estimate.std[:, b], axis=1) > 0.2 * sizes
        ).any():
            self.note(
                "uncertain", "A mode is only roughly known; see theta_std. Record longer, or excite more."
            )
        return estimate

    def _result(self, modes: Modes, estimate: Estimate | None, evidence: dict[str, Any]) -> SwitchedResult:
        points, signals = self.points, self.signals
        unit = float(signals.scale[0])
        channels = np.repeat(
            np.arange(len(signals.names)), [points.na] + [points.nb] * len(self.record.inputs)
        )
        lags = (
            np.concatenate([np.arange(points.na), np.tile(np.arange(points.nb), len(self.record.inputs))]) + 1
        )
        units, columns = unit / signals.scale[channels], slice(len(channels))

        order = np.argsort([np.append(modes.labels == mode, True).argmax() for mode in range(self.count)])
        own = np.argsort(order)[modes.labels]
        theta = -modes.normals[order, 1:][:, columns] * units
        offset = np.zeros(self.count)
        if points.offset:
            offset = signals.center[0] - theta @ signals.center[channels] - unit * modes.normals[order, -1]

        # From the record and the published numbers alone, so that the certificate rests on nothing else.
        past = signals.values[points.ticks[:, None] - lags, channels]
        residual = np.full(len(signals.age), np.nan)
        residual[points.ticks] = (
            signals.values[points.ticks, 0] - np.sum(past * theta[own], axis=1) - offset[own]
        )
        worst = np.nanmax(np.abs(residual))
        spiked = any(finding.code == "spikes" for finding in signals.findings)
        if self.noise_bound is not None and worst > self.noise_bound:
            self.note(
                "bound_exceeded",
                f"The largest equation error is {worst:.3g}, past noise_bound. Sensor noise of up to e gives "
                "equation errors of up to e (1 + sum |a|). Raise noise_bound, modes or the orders.",
            )
        elif self.noise_bound is not None and spiked:
            self.note(
                "bound_exceeded",
                "No bound holds at the spikes. If they are faulty readings, mark them as missing.",
            )
        if estimate is not None:
            evidence = evidence | {
                "theta_std": estimate.std[order, columns] * units,
                "sensor_noise": unit * estimate.sigma * np.sqrt(estimate.share),
                "process_noise": unit * estimate.sigma * np.sqrt(1 - estimate.share),
            }
        labels = own[self._stand_ins()]
        return SwitchedResult(
            dt=self.record.dt,
            inputs=list(self.record.inputs),
            output=self.record.outputs[0],
            modes=self.count,
            na=points.na,
            nb=points.nb,
            theta=theta,
            offset=offset,
            labels=labels,
            residual=residual,
            switches=np.flatnonzero((np.diff(labels, prepend=0) != 0) & (signals.age > 0)),
            noise_bound=self.noise_bound,
            certified=self.noise_bound is not None and bool(worst <= self.noise_bound) and not spiked,
            findings=self.findings,
            **evidence,
        )

    def _stand_ins(self) -> Ints:
        """For each sample the first point from it on, or at the end of a run the last one before it."""
        samples = np.arange(len(self.signals.age))
        run = samples - self.signals.age
        following = np.minimum(np.searchsorted(self.points.ticks, samples), len(self.points) - 1)
        return np.maximum(following - (run[self.points.ticks[following]] > run), 0)


def _determined(r: Floats) -> bool:
    if len(r) < r.shape[1]:
        return False
    singular = np.linalg.svd(r[:, 1:], compute_uv=False)
    return bool(singular[-1] > 1e-9 * singular[0])
