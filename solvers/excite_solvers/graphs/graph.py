"""The dynamical graph of a set of signals."""

from __future__ import annotations

import numpy as np
from pydantic import Field
from scipy.special import ndtri

from excite_solvers.graphs.frank_wolfe import super_atomic_norm
from excite_solvers.graphs.lagged import Lagged
from excite_solvers.graphs.node import NodeFit, fit_node
from excite_solvers.graphs.pruning import edge_prices
from excite_solvers.graphs.steps import NO_CUTS
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method, report_progress
from excite_solvers.results import Finding
from excite_solvers.results.graph import GraphResult, OutsideStep
from excite_solvers.schema import Ints, Strict

MOST_CHANNELS = 300
MOST_COLUMNS = 1500
MOST_SAMPLES = 2_000_000
MOST_VALUES = 20_000_000
TAU_SHARE = 0.8  # Of the super-atomic norm of the least-squares fit.


class GraphParams(Strict):
    lags: int | None = Field(
        default=None,
        ge=1,
        le=100,
        description="The most ticks that an edge may reach back; each edge uses as many as it needs. "
        "By default 10, or fewer for a short record.",
    )
    unknown_inputs: bool = Field(
        default=True,
        description="Allow each node an unrecorded outside input that drifts slowly or makes a few steps.",
    )
    false_alarm: float | None = Field(
        default=None,
        ge=1e-12,
        le=0.5,
        description="The chance that noise alone adds any false edge to the graph. By default 50 over the "
        "number of samples, at most 0.1, and less for under ten nodes.",
    )


def _lags(shape: Shape, params: GraphParams) -> int:
    channels, run = shape.inputs + shape.outputs, shape.samples // shape.runs
    affordable = max(3, min(shape.samples // 4, 500) // channels)
    return params.lags or max(1, min(10, affordable, run // 5))


def _limit(shape: Shape, params: GraphParams) -> str | None:
    channels = shape.inputs + shape.outputs
    if channels > MOST_CHANNELS or channels * _lags(shape, params) > MOST_COLUMNS:
        return (
            f"graph takes at most {MOST_CHANNELS} channels, and {MOST_COLUMNS} for channels times lags. "
            "Lower lags, or leave channels out."
        )
    if shape.samples > (most := min(MOST_SAMPLES, MOST_VALUES // channels)):
        return f"graph takes at most {most:,} samples of {channels} channels. Use a part of the record."
    return None


@batch_method("graph", params=GraphParams, limit=_limit)
def graph(record: Record, params: GraphParams) -> GraphResult:
    """Which signals drive which: a sparse dynamical graph, with known or unknown outside inputs.

    The nodes are the outputs, (samples, n); any inputs are the known outside inputs. Each node obeys
    ``x_j[t] = sum(c_ji[k] x_i[t-k]) + sum(b_jl[k] u_l[t-k]) + d_j[t] + e_j[t]`` over ``k = 1..lags``, where
    ``d_j`` drifts slowly or makes a few steps, and ``e_j`` is white. Frank-Wolfe minimises the squared error
    subject to ``sum_i max_k |c_ji[k]| <= tau``; its support is then refitted and pruned. An edge is a block
    ``c_ji`` that remains.

    An edge means that one signal's past helps to predict another. Sensor noise, a hidden node that drives
    several others, and coupling faster than one tick can each show as edges that are not physical.

    References
    ----------
    Sznaier, "Control Oriented Learning in the Era of Big Data", section II-F and Algorithm 2.
    """
    lags = _lags(Shape.of(record), params)
    lagged = Lagged(record, lags, drift=params.unknown_inputs)
    nodes, channels, width = lagged.nodes, lagged.channels, lagged.channels * lags
    possible = nodes * channels
    default_chance = min(0.1, 50 / len(lagged.rows)) / max(possible, 100)
    prices = edge_prices(lags, params.false_alarm / possible if params.false_alarm else default_chance)
    regularised = lagged.gram[:width, :width] + 1e-8 * len(lagged.rows) * np.eye(width)
    dense = np.linalg.solve(regularised, lagged.gram[:width, lagged.width :])

    taus = [TAU_SHARE * super_atomic_norm(column.reshape(-1, lags)) for column in dense.T]

    def fit_all(suspects: Ints | None, done: float, share: float) -> list[NodeFit]:
        fits = []
        for node, tau in enumerate(taus):
            fits.append(fit_node(lagged, node, tau, prices, suspects))
            report_progress(done + share * (node + 1) / nodes)
        return fits

    fits = fit_all(NO_CUTS if params.unknown_inputs else None, 0, 0.5)
    if len(steps := np.concatenate([fit.rows[fit.cuts] for fit in fits])):
        fits = fit_all(steps, 0.5, 0.5)  # A step that one node shows may be hiding in the others.

    scale = lagged.scale
    blocks = np.stack([fit.coefficients for fit in fits]) * scale[:nodes, None, None]
    coefficients = blocks[:, :channels].transpose(2, 0, 1) / scale
    links = np.argwhere(coefficients.any(axis=0).T).tolist()
    edges = [[source, target] for source, target in links if source < nodes]
    first_levels = scale[:nodes] * [fit.levels[0] for fit in fits]
    return GraphResult(
        dt=record.dt,
        inputs=list(record.inputs),
        outputs=list(record.outputs),
        lags=lags,
        edges=edges,
        input_edges=[[source - nodes, target] for source, target in links if source >= nodes],
        strength=[float(fits[target].strengths[source]) for source, target in edges],
        coefficients=coefficients[:, :, :nodes],
        input_coefficients=coefficients[:, :, nodes:],
        offset=lagged.mean[:nodes] + first_levels - coefficients.sum(axis=0) @ lagged.mean,
        outside_drift=blocks[:, channels:].reshape(nodes, -1)[:, : lagged.degree],
        outside_steps=_outside_steps(lagged, fits),
        noise_std=scale[:nodes] * [fit.noise_std for fit in fits],
        samples=[len(fit.rows) for fit in fits],
        findings=[*lagged.findings, *_twins(lagged), *_shared_noise(lagged, fits)],
    )


def _outside_steps(lagged: Lagged, fits: list[NodeFit]) -> list[OutsideStep]:
    runs = np.cumsum(lagged.age == 0) - 1
    return [
        OutsideStep(node=node, run=runs[row], sample=lagged.age[row], size=size * lagged.scale[node])
        for node, fit in enumerate(fits)
        for row, size in zip(fit.rows[fit.cuts], np.diff(fit.levels), strict=True)
    ]


def _twins(lagged: Lagged) -> list[Finding]:
    first_lags = slice(0, lagged.channels * lagged.lags, lagged.lags)
    gram = lagged.gram[first_lags, first_lags]
    alike = np.triu(gram**2 > (1 - 1e-8) * np.outer(np.diag(gram), np.diag(gram)), 1)
    return [
        Finding(
            code="duplicate_channel",
            channel=lagged.names[second],
            message=f"{lagged.names[second]} is a copy of {lagged.names[alike[:, second].argmax()]}, so "
            "an edge from one may belong to the other.",
        )
        for second in np.flatnonzero(alike.any(axis=0))
    ]


def _shared_noise(lagged: Lagged, fits: list[NodeFit]) -> list[Finding]:
    """The pairs of nodes whose errors move together, which the model does not provide for."""
    errors = np.zeros((len(fits), len(lagged.series)))
    for row, fit in zip(errors, fits, strict=True):
        row[fit.rows] = fit.residuals if fit.noise_std > 1e-6 else 0
    squares = errors**2
    scores = np.triu(np.abs(errors @ errors.T) / np.sqrt(squares @ squares.T + 1e-300), 1)
    pairs = np.argwhere(scores > -ndtri(1e-3 / len(fits) ** 2))
    if not len(pairs):
        return []
    names = ", ".join(f"{lagged.names[first]} and {lagged.names[second]}" for first, second in pairs[:5])
    message = (
        f"The errors of {names}{' and others' if len(pairs) > 5 else ''} move together. A hidden common "
        "cause, or coupling faster than one tick, links them, so their edges may not be physical."
    )
    return [Finding(code="shared_disturbance", message=message)]
