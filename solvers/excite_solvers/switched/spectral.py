"""Segments by the log-det divergence between windows, and modes by spectral clustering of the segments."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from excite_solvers.errors import InvalidInputError
from excite_solvers.record import Record
from excite_solvers.registry import batch_method
from excite_solvers.results.switched import SwitchedResult
from excite_solvers.schema import Bools, Floats, Ints
from excite_solvers.switched.identify import Problem, SwitchedParams, size_limit
from excite_solvers.switched.points import Modes, distances, fit_groups, spread

_CLUSTERED = 150  # Segments in the dense affinity matrix. The others join the mode that fits them best.


class SpectralParams(SwitchedParams):
    window: int | None = Field(
        default=None,
        ge=2,
        le=1000,
        description="Samples compared on each side of a switch; at most the shortest stay in a mode. "
        "Default: twice the parameters of a mode, plus two.",
    )


@batch_method("spectral", params=SpectralParams, limit=size_limit)
def spectral(record: Record, params: SpectralParams) -> SwitchedResult:
    """Switched ARX model by spectral clustering: for modes that last, also many or of high order.

    The Gram matrices of two stretches share a null vector only if they share a mode, and otherwise their
    log-det divergence ``J`` is large. Cut the record at the peaks of ``J`` between adjacent windows, and
    cluster the segments with the affinity ``exp(-J)`` [1]_. Takes ``y`` (samples, 1) and ``u``
    (samples, inputs).

    Before the refit it misleads when a stay in a mode is shorter than ``window``.

    References
    ----------
    .. [1] Sznaier, Control Oriented Learning in the Era of Big Data, sec. III-B.
    """
    problem = Problem(record, params, size_limit)
    points = problem.points
    window = params.window or 2 * points.dimension
    if not points.dimension <= window <= len(points) // 2:
        raise InvalidInputError(f"window must lie between {points.dimension} and {len(points) // 2} here.")
    x = points.r @ points.whitener()
    starts = np.flatnonzero(points.fresh | _switches(x, window))
    if len(starts) < problem.count:
        starts = np.arange(problem.count) * len(points) // problem.count
    lengths = np.diff(starts, append=len(points))

    # A segment of fewer points than dimensions is far from every other, and would be its own cluster.
    chosen = np.flatnonzero(lengths >= min(points.dimension, np.sort(lengths)[-problem.count]))
    chosen = chosen[spread(len(chosen), _CLUSTERED)]
    rows = [np.arange(starts[each], starts[each] + lengths[each]) for each in chosen]
    grams = _unit_trace(np.array([x[each].T @ x[each] for each in rows]))
    clusters = _cluster(np.exp(-divergence(grams[:, None], grams)), problem.count)

    clustered, members = points.r[np.concatenate(rows)], np.repeat(clusters, lengths[chosen])
    normals = fit_groups([clustered[members == mode] for mode in range(problem.count)], points.noisy)
    labels = np.add.reduceat(distances(points.r, normals, points.noisy) ** 2, starts).argmin(axis=1)
    labels[chosen] = clusters
    labels = np.repeat(labels, lengths)
    normals = fit_groups([points.r[labels == mode] for mode in range(problem.count)], points.noisy)
    return problem.finish(Modes(normals, labels))


def divergence(first: Floats, second: Floats, ridge: float = 1e-8) -> Floats:
    """The regularised Jensen-Bregman log-det divergence between stacks of matrices."""

    def logdet(matrices: Floats) -> Floats:
        return np.asarray(np.linalg.slogdet(matrices + ridge * np.eye(matrices.shape[-1]))[1])

    return logdet((first + second) / 2) - (logdet(first) + logdet(second)) / 2


def _unit_trace(grams: Floats) -> Floats:
    return np.asarray(grams / np.maximum(np.trace(grams, axis1=1, axis2=2), 1e-100)[:, None, None])


def _switches(x: Floats, window: int) -> Bools:
    """Whether the divergence between the windows before and from a point peaks there."""
    jumps = np.zeros(len(x))
    for first in range(0, len(x) - 2 * window + 1, 2048):
        windows = sliding_window_view(x[first : first + 2047 + 2 * window], window, axis=0)
        grams = _unit_trace(windows @ windows.transpose(0, 2, 1))
        jumps[first + window : first + len(grams)] = divergence(grams[:-window], grams[window:])
    peaks, covered = np.zeros(len(x), dtype=bool), jumps <= 0.3 * np.quantile(jumps, 0.98)
    covered[1:-1] |= jumps[1:-1] < np.maximum(jumps[:-2], jumps[2:])
    candidates = np.flatnonzero(~covered)
    for peak in candidates[np.argsort(-jumps[candidates])]:
        if not covered[peak]:
            peaks[peak] = True
            covered[max(peak - window + 1, 0) : peak + window] = True
    return peaks


def _cluster(affinity: Floats, count: int) -> Ints:
    """k-means on the rows of the leading eigenvectors of the normalised affinity."""
    from scipy.cluster.vq import kmeans, vq

    np.fill_diagonal(affinity, 0.0)
    scale = 1 / np.sqrt(affinity.sum(axis=1) + 1e-100)
    rows = np.linalg.eigh(affinity * np.outer(scale, scale))[1][:, -count:]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-100
    centers, _ = kmeans(rows, count, iter=10 * count, seed=0)
    return np.asarray(vq(rows, centers)[0], dtype=np.int64)
