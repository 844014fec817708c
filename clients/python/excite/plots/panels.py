"""The panels that figures are made of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from excite_solvers.schema import Complexes, Floats

STYLE: Any = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "text.usetex": False,
}
MOST_CHANNELS = 8
_BUCKETS = 2000


def text(name: str) -> str:
    """A user's name, which Matplotlib must not take for a formula, or hide from a legend."""
    name = name if len(name) <= 40 else name[:39] + "…"
    return "".join(filter(str.isprintable, name)).replace("$", r"\$").replace("_", "\u200a_", name[:1] == "_")


def shown(figure: Any, names: Sequence[str], what: str) -> list[str]:
    """As many channels as a figure has room for."""
    if len(names) > MOST_CHANNELS:
        figure.supxlabel(f"The first {MOST_CHANNELS} of {len(names)} {what} are shown.", fontsize=9)
    return [text(name) for name in names[:MOST_CHANNELS]]


def line(axes: Any, dt: float, values: Floats, **style: Any) -> None:
    """A signal against time. A long one is thinned to the extremes of each bucket, so that spikes stay."""
    size = len(values) // _BUCKETS
    if size < 4:
        axes.plot(dt * np.arange(len(values)), values, **style)
        return
    starts = np.arange(0, len(values), size)
    extremes = np.column_stack([np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)])
    axes.plot(dt * np.repeat(starts, 2), extremes.ravel(), **style)


def signals(
    figure: Any,
    dt: float,
    names: Sequence[str],
    series: Mapping[str, Sequence[Floats]],
    notes: Sequence[str] = (),
    **style: Any,
) -> list[Any]:
    """One panel for each channel, with the runs of each series end to end."""
    labels = shown(figure, names, "channels")
    panels = list(figure.subplots(len(labels), sharex=True, squeeze=False)[:, 0])
    for index, (axes, name) in enumerate(zip(panels, labels, strict=True)):
        for label, runs in series.items():
            look = (
                {"color": "0.65", "linewidth": 2.2}
                if label == "measured"
                else {"color": "C0", "linewidth": 1}
            )
            line(axes, dt, np.concatenate([run[:, index] for run in runs]), label=label, **look, **style)
        for edge in np.cumsum([len(run) for run in runs])[:-1][:100]:
            axes.axvline(edge * dt, color="0.3", linewidth=0.6, linestyle=":")
        axes.set_title(f"{name}{notes[index] if notes else ''}", loc="left")
        axes.margins(x=0)
    panels[-1].set_xlabel("time (s)" + (", runs end to end" if len(runs) > 1 else ""))
    if len(series) > 1:
        panels[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=len(series), borderaxespad=0)
    return panels


def bode(
    gain: Any, phase: Any, hz: Floats, value: Complexes, error: Floats | None, delay: float, **style: Any
) -> None:
    """The true response lies in a disc around each value, which bounds both its gain and its phase."""
    lag = 2 * np.pi * hz * delay  # Dead time turns the phase too fast to follow between two frequencies.
    size, angle = np.abs(value), np.degrees(np.unwrap(np.angle(np.nan_to_num(value)) + lag) - lag)
    angle -= 360 * (angle[0] > 135)  # A negative gain starts at -180, whichever side noise puts it on.
    gain.semilogx(hz, _decibels(size), **style)
    phase.semilogx(hz, angle, **style)
    if error is not None:
        band = {"color": style.get("color"), "alpha": 0.2, "linewidth": 0}
        low = np.maximum(size - error, size / 100)
        gain.fill_between(hz, _decibels(low), _decibels(np.minimum(size + error, 100 * size)), **band)
        with np.errstate(all="ignore"):
            turn = np.where(error < size, np.degrees(np.arcsin(error / size)), 180)
        phase.fill_between(hz, angle - turn, angle + turn, **band)
    for axes in (gain, phase):
        axes.margins(x=0)


def _decibels(size: Floats) -> Floats:
    return 20 * np.log10(np.where(size > 0, size, np.nan))


def poles(axes: Any, title: str, groups: Mapping[str, Complexes]) -> None:
    circle = np.exp(1j * np.linspace(-np.pi, np.pi, 2001))
    axes.plot(circle.real, circle.imag, color="0.3", linewidth=0.8)
    for (label, values), marker in zip(groups.items(), "x+1234" * len(groups), strict=False):
        axes.plot(values.real, values.imag, marker, markersize=8, markeredgewidth=1.6, label=label)
    reach = 1.3 * max((np.abs(values - 1).max(initial=0) for values in groups.values()), default=0)
    if 0 < reach < 0.3:  # Slow poles would all fall on one spot of the whole circle.
        axes.set(xlim=(1 - 1.4 * reach, 1 + 0.6 * reach), ylim=(-reach, reach))
        axes.locator_params(nbins=5)
        title += ", near 1"
    axes.set(aspect="equal", xlabel="real", ylabel="imaginary")
    axes.set_title(title, loc="left")
    if len(groups) > 1:
        axes.legend(loc="best")
