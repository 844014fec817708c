"""Figures of the results that hold no linear model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from excite.plots import panels
from excite_solvers.record import Record

_MOST_NAMED_NODES = 40


def _start(figure: Any, title: str, width: float, height: float) -> None:
    figure.suptitle(title, fontweight="bold")
    figure.set_size_inches(width, height)


def _height(channels: int) -> float:
    return 0.8 + 1.6 * min(channels, panels.MOST_CHANNELS)


def draw_design(figure: Any, result: Any, record: Record | None) -> None:
    heights = [_height(len(result.inputs))] + [_height(len(result.outputs))] * (result.y is not None)
    _start(figure, f"Designed input: {len(result.u):,} samples by {result.planner}", 11, sum(heights))
    parts = np.atleast_1d(figure.subfigures(len(heights), height_ratios=heights))
    panels.signals(parts[0], result.dt, result.inputs, {"input": [result.u]}, drawstyle="steps-post")
    if result.y is not None:
        notes = [", as the model expects it"] * len(result.outputs)
        panels.signals(parts[1], result.dt, result.outputs, {"expected": [result.y]}, notes)


def draw_controller(figure: Any, result: Any, record: Record | None) -> None:
    _start(figure, f"State feedback: {'certified' if result.certified else 'not certified'}", 6, 6)
    loops = {"open loop": result.A, "closed loop": result.A + result.B @ result.K}
    groups = {label: np.linalg.eigvals(matrix).astype(complex) for label, matrix in loops.items()}
    panels.poles(figure.subplots(), "Poles of the estimated plant", groups)


def draw_graph(figure: Any, result: Any, record: Record | None) -> None:
    nodes = len(result.outputs)
    _start(figure, f"Which signal drives which: {len(result.edges)} edges", 7.5, 6.5)
    strength = np.full((nodes, nodes), np.nan)
    for (source, target), share in zip(result.edges, result.strength, strict=True):
        strength[target, source] = share
    axes = figure.subplots()
    image = axes.imshow(strength, vmin=0, vmax=1, cmap="viridis_r")
    figure.colorbar(image, label="share of the prediction error that the edge removes")
    if nodes <= _MOST_NAMED_NODES:
        names = [panels.text(name) for name in result.outputs]
        axes.set_xticks(range(nodes), names, rotation=45, ha="right")
        axes.set_yticks(range(nodes), names)
    axes.set(xlabel="from", ylabel="to")
    axes.grid(False)


def draw_switched(figure: Any, result: Any, record: Record | None) -> None:
    rows = [(f"Mode of {panels.text(result.output)}", result.labels), ("Equation error", result.residual)]
    if record:
        rows.insert(0, (panels.text(result.output), np.concatenate([run.y[:, 0] for run in record.runs])))
    _start(figure, f"{result.modes} modes, {len(result.switches):,} switches", 11, _height(len(rows)))
    grid = figure.subplots(len(rows), sharex=True)
    for axes, (title, values) in zip(grid, rows, strict=True):
        modes = values is result.labels
        style = {"color": "C0", "drawstyle": "steps-post"} if modes else {"color": "0.4"}
        panels.line(axes, result.dt, values, **style)
        axes.set_title(title, loc="left")
        axes.margins(x=0)
    grid[-2].yaxis.set_major_locator(MaxNLocator(integer=True))
    grid[-1].set_xlabel("time (s)")


def draw_predictor(figure: Any, result: Any, record: Record | None) -> None:
    height = max(4.5, _height(len(result.outputs)))
    _start(figure, f"Koopman model by {result.method}", 12 if record else 5, height)
    parts = figure.subfigures(1, 2, width_ratios=[2, 1]) if record else [figure]
    panels.poles(parts[-1].subplots(), "Eigenvalues", {"eigenvalues": result.eigenvalues})
    if record:
        # The end of the last run, over as many ticks as the fit was measured on.
        u, y = record.runs[-1]
        gaps = np.flatnonzero(np.isnan(np.hstack([u, y])[:-1]).any(axis=1))
        edges = np.concatenate([[-1], gaps, [len(y)]])
        longest = np.argmax(np.diff(edges))
        end = edges[longest + 1]
        rows = slice(max(edges[longest] + 1, end - result.history - result.horizon), end)
        with np.errstate(all="ignore"):
            path = result.predict(u[rows] if result.inputs else None, y[rows][: result.history], len(y[rows]))
        notes = [f": fit {fit:.1f} % over {result.horizon} ticks" for fit in result.fit]
        panels.signals(
            parts[0], result.dt, result.outputs, {"measured": [y[rows]], "simulated": [path]}, notes
        )


DRAWINGS: dict[str, Callable[[Any, Any, Record | None], None]] = {
    "design": draw_design,
    "controller": draw_controller,
    "graph": draw_graph,
    "switched": draw_switched,
    "edmd": draw_predictor,
    "koopman_convex": draw_predictor,
}
