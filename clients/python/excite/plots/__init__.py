"""A result as a figure. Matplotlib loads on first use."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from excite.export import check_suffix
from excite_solvers.errors import InvalidInputError
from excite_solvers.record import Record
from excite_solvers.results import LinearModel, Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".svg", ".pdf")


def plot(
    result: Result | LinearModel, record: Record | None = None, path: str | os.PathLike[str] | None = None
) -> Figure:
    """Draw a result or a model, beside the ``record`` that it came from if given, and save it to ``path``."""
    import matplotlib
    from matplotlib.figure import Figure

    from excite.plots import linear, others
    from excite.plots.panels import STYLE

    if path is not None:
        check_suffix(path, SUFFIXES)
    kind = (
        "linear" if isinstance(getattr(result, "model", result), LinearModel) else getattr(result, "kind", "")
    )
    draw = (linear.DRAWINGS | others.DRAWINGS).get(kind)
    if draw is None:
        raise InvalidInputError(f"A result of kind {kind} has no plot. Its summary and its JSON hold it all.")
    with matplotlib.rc_context(STYLE):
        figure = Figure(layout="constrained")
        draw(figure, result, record)
        if path is not None:
            figure.savefig(path, dpi=130)
    return figure
