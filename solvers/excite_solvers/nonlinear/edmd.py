"""Extended dynamic mode decomposition, with inputs and delays."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from excite_solvers.nonlinear.features import sorted_eigenvalues
from excite_solvers.nonlinear.lifting import Lifting
from excite_solvers.nonlinear.selection import Choice, EdmdParams, choose, nonlinear_monomials
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method
from excite_solvers.results import Finding
from excite_solvers.results.nonlinear import Dictionary, EdmdResult
from excite_solvers.schema import Floats
from excite_solvers.switched.signals import Signals

MOST_COLUMNS = 600
MOST_SAMPLES = 1_000_000


def _limit(shape: Shape, params: EdmdParams) -> str | None:
    channels = shape.inputs + shape.outputs
    degree = params.degree or 1 + (params.dictionary == "polynomial")
    terms = len(params.terms or []) + (params.centers or 0) + nonlinear_monomials(channels, degree)
    if (columns := channels * (params.delays or 1) + 1 + terms) > MOST_COLUMNS:
        return (
            f"This dictionary has {columns:,} terms, past the limit of {MOST_COLUMNS}. "
            "Use fewer delays or channels, or a lower degree."
        )
    if shape.samples > MOST_SAMPLES:
        return f"edmd takes up to {MOST_SAMPLES:,} samples. Fit a part of the record."
    return None


@batch_method("edmd", params=EdmdParams, limit=_limit)
def edmd(record: Record, params: EdmdParams) -> EdmdResult:
    """Nonlinear model that predicts, and its Koopman eigenvalues, by least squares on a dictionary.

    The state ``xi`` stacks the last ``delays`` outputs and the inputs between them, and is lifted to
    ``z = (xi, psi(xi))``. Least squares gives ``z+ = A z + B u + offset``, the usual baseline for [1]_.
    Predictions come from a second regression, of the next output alone, which also has nonlinear terms
    in ``u``. Whatever is left open is chosen by simulating held-out stretches. Takes ``y``
    (samples, outputs) and ``u`` (samples, inputs); there may be no input.

    It misleads outside the range of the data. Unless the dictionary is invariant, many eigenvalues of
    ``A`` are artefacts of it, and sensor noise draws them toward zero.

    References
    ----------
    .. [1] Sznaier, Control Oriented Learning in the Era of Big Data, sec. IV.
    """
    signals = Signals.of(record)
    signals.require_excitation()
    choice = choose(signals, params)
    series, delays = choice.series, choice.design.delays
    rows = series.rows(delays)
    lifting = Lifting.of(series, choice.design, rows)
    root = lifting.root(rows, observables=True)
    to_outputs = root[:, : lifting.width + signals.outputs]
    weights = lifting.solve(to_outputs, choice.ridge)
    exact = (
        np.linalg.norm(to_outputs @ np.vstack([weights, -np.eye(signals.outputs)])) < 1e-9 * len(rows) ** 0.5
    )
    # A ridge that suits the simulation would draw the eigenvalues toward zero.
    ridge = min(choice.ridge, 1e-4) if params.ridge is None else params.ridge
    A, B, offset = _lifted_model(
        lifting, _in_user_units(lifting, lifting.solve(root, ridge, input_terms=False))
    )
    terms = _dictionary(lifting, clip=not exact)
    return EdmdResult(
        dt=record.dt,
        inputs=list(record.inputs),
        outputs=list(record.outputs),
        eigenvalues=sorted_eigenvalues(A),
        delays=delays,
        history=delays,
        fit=choice.fit,
        horizon=choice.horizon,
        dictionary=choice.design.dictionary,
        ridge=choice.ridge,
        terms=terms,
        input_terms=lifting.input_terms,
        weights=_in_user_units(lifting, weights),
        A=A,
        B=B,
        offset=offset,
        y_min=series.stops[0],
        y_max=series.stops[1],
        findings=[*signals.findings, *_findings(choice)],
    )


def _findings(choice: Choice) -> Iterator[Finding]:
    signals = choice.series.signals
    for name in np.array(signals.names)[~signals.varies].tolist():
        message = f"{name} never changes, so the model knows nothing of its effect."
        yield Finding(code="constant_input", channel=name, message=message)
    for name, stops, fit in zip(signals.names, choice.series.stops.T, choice.fit, strict=False):
        for stop in stops[np.isfinite(stops)]:
            message = (
                f"{name} saturates at {stop:.6g}. The fit leaves those samples out; predictions stop there."
            )
            yield Finding(code="saturation", channel=name, message=message)
        if fit < 50:
            message = (
                f"Simulating {choice.horizon} held-out ticks of {name} fits only {fit:.0f} %. The plant is "
                "noisy, unstable or beyond this dictionary."
            )
            yield Finding(code="poor_fit", channel=name, message=message)


def _in_user_units(lifting: Lifting, weights: Floats) -> Floats:
    """The regression as (targets, columns), between values in the user's units."""
    signals = lifting.series.signals
    channels, _ = lifting.series.layout(lifting.design.delays)
    outputs, constant = slice(signals.outputs), len(channels)
    rows = weights.T.copy()
    rows[:, :constant] /= signals.scale[channels]
    rows[:, constant] -= rows[:, :constant] @ signals.center[channels]
    rows[outputs] *= signals.scale[outputs, None]
    rows[outputs, constant] += signals.center[outputs]
    return rows


def _lifted_model(lifting: Lifting, fitted: Floats) -> tuple[Floats, Floats, Floats]:
    """``A``, ``B`` and the offset, from the rows of the outputs and the observables."""
    signals = lifting.series.signals
    channels, lags = lifting.series.layout(lifting.design.delays)
    outputs, variables = signals.outputs, len(channels)
    states = variables - (len(signals.names) - outputs)
    # The rest of the state is this tick's values, one lag older.
    shifts = np.zeros((states - outputs, lifting.width))
    shifts[:, :variables] = (channels[outputs:states, None] == channels) & (
        lags[outputs:states, None] == lags + 1
    )
    whole = np.vstack([fitted[:outputs], shifts, fitted[outputs:]])
    A = np.hstack([whole[:, :states], whole[:, lifting.linear + lifting.input_terms :]])
    return A, whole[:, states:variables], whole[:, variables]


def _dictionary(lifting: Lifting, *, clip: bool) -> Dictionary:
    """The nonlinear terms, as functions of values in the user's units."""
    signals, terms = lifting.series.signals, lifting.terms
    channels, _ = lifting.series.layout(lifting.design.delays)
    center, scale = signals.center[channels], signals.scale[channels]
    terms = terms.model_copy(
        update={"center": center + scale * terms.center, "axes": terms.axes / scale[:, None]}
    )
    return terms if clip else terms.model_copy(update={"low": None, "high": None})
