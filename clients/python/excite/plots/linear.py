"""Figures of linear models and frequency responses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from excite.plots import panels
from excite_solvers.errors import InvalidInputError
from excite_solvers.record import Record
from excite_solvers.results import LinearModel, Response

_ACROSS = 3
_MOST_SPECTRA = 4


def draw_model(figure: Any, result: Any, record: Record | None) -> None:
    model: LinearModel = getattr(result, "model", result)
    known = model.accuracy is not None and model.accuracy < 0.995
    within = f", response within {100 * (model.accuracy or 0):.2g} %" * known
    figure.suptitle(f"Order {model.order} model: {model.verdict}{within}", fontweight="bold")
    outputs = min(len(model.outputs), panels.MOST_CHANNELS)
    bodes = outputs if model.response else 0
    heights = [0.6 + 1.6 * outputs] * bool(record) + [4.4] * (1 + bodes // _ACROSS)
    figure.set_size_inches(11, 0.3 + sum(heights))
    rows = list(np.atleast_1d(figure.subfigures(len(heights), height_ratios=heights)))
    if record:
        _compare(rows.pop(0), result, model, record)
    # A Bode plot for each output, then the poles.
    grids = [row.add_gridspec(2, min(_ACROSS, bodes + 1)) for row in rows]
    for output in range(bodes):
        assert model.response is not None
        row, column = divmod(output, _ACROSS)
        gain = rows[row].add_subplot(grids[row][0, column])
        phase = rows[row].add_subplot(grids[row][1, column], sharex=gain)
        _responses(gain, phase, model.response, model, output)
    if len(model.outputs) > bodes > 0:
        rows[-1].supxlabel(f"Responses of the first {bodes} of {len(model.outputs)} outputs.", fontsize=9)
    values = np.array([complex(pole) for pole in model.poles])
    panels.poles(rows[-1].add_subplot(grids[-1][:, bodes % _ACROSS]), "Poles", {"poles": values})


def _compare(figure: Any, result: Any, model: LinearModel, record: Record) -> None:
    from excite_solvers.estimation.simulate import simulate

    if (len(record.inputs), len(record.outputs)) != (len(model.inputs), len(model.outputs)):
        raise InvalidInputError("The record and the model differ in their number of inputs or outputs.")
    radius = max((abs(pole) for pole in model.poles), default=0)
    unstable = radius > 1 + 1 / record.samples
    horizon = getattr(result, "horizon", 1 if unstable else None)
    label = "simulated" if horizon is None else f"predicted {horizon} ahead"
    series = {"measured": [run.y for run in record.runs], label: simulate(model, record, horizon)}
    fits = getattr(result, "output_fit", [])
    notes = [f": fit {fit:.1f} % on held-out data" if np.isfinite(fit) else "" for fit in fits]
    panels.signals(figure, record.dt, model.outputs, series, notes)


def _responses(gain: Any, phase: Any, response: Response, named: Any, output: int) -> None:
    hz = response.frequency_hz
    for index, name in enumerate(named.inputs[: panels.MOST_CHANNELS]):
        error = None if response.error is None else response.error[hz > 0, output, index]
        value = response.value[hz > 0, output, index]
        style = {"color": f"C{index}", "label": panels.text(name)}
        panels.bode(gain, phase, hz[hz > 0], value, error, named.delay[index] * named.dt, **style)
    bands = "" if response.error is None else ", 95 % bands"
    gain.set_title(f"To {panels.text(named.outputs[output])}{bands}", loc="left")
    gain.set_ylabel("gain (dB)")
    gain.tick_params(labelbottom=False)
    gain.legend(loc="best")
    phase.set(ylabel="phase (degrees)", xlabel="frequency (Hz)")


def draw_spectrum(figure: Any, result: Any, record: Record | None) -> None:
    outputs = result.outputs[:_MOST_SPECTRA]
    some = "" if outputs == result.outputs else f" (first {len(outputs)} of {len(result.outputs)} outputs)"
    figure.suptitle(f"Frequency response: {result.verdict}{some}", fontweight="bold")
    figure.set_size_inches(4 + 3.5 * len(outputs), 7)
    response = Response(frequency_hz=result.frequency_hz, value=result.response, error=result.error)
    grid = figure.subplots(3, len(outputs), sharex=True, squeeze=False, height_ratios=[2, 2, 1])
    for output, (gain, phase, coherence) in enumerate(grid.T):
        _responses(gain, phase, response, result, output)
        phase.set_xlabel("")
        coherence.plot(result.frequency_hz, result.coherence[:, output], color="0.3")
        coherence.set(ylim=(0, 1.05), ylabel="coherence", xlabel="frequency (Hz)")
        coherence.margins(x=0)


DRAWINGS: dict[str, Callable[[Any, Any, Record | None], None]] = {
    "linear": draw_model,
    "spectrum": draw_spectrum,
}
