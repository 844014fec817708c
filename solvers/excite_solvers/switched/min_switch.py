"""The fewest segments that a bound on the equation error allows, grouped into modes."""

from __future__ import annotations

import numpy as np

from excite_solvers.errors import NotIdentifiableError
from excite_solvers.record import Record
from excite_solvers.registry import Shape, batch_method, report_progress
from excite_solvers.results.switched import SwitchedResult
from excite_solvers.schema import Floats, Ints
from excite_solvers.switched.identify import Problem, SwitchedParams, size_limit
from excite_solvers.switched.points import EXACT, Modes, Points, fit_planes
from excite_solvers.switched.polytope import minimax_fit

MOST_SAMPLES = 500_000
_OPEN_GROUPS = 32  # Merging starts at this many groups, which keeps its cost linear in the segments.


def _limit(shape: Shape, params: SwitchedParams) -> str | None:
    if shape.samples > MOST_SAMPLES:
        return f"min_switch takes up to {MOST_SAMPLES:,} samples. Use spectral, or a part of the record."
    return size_limit(shape, params)


@batch_method("min_switch", params=SwitchedParams, limit=_limit)
def min_switch(record: Record, params: SwitchedParams) -> SwitchedResult:
    """Switched ARX model with the fewest switches that a noise bound allows: for modes that last.

    A stretch is feasible if one ``theta`` keeps ``|y - theta' phi| <= noise_bound`` throughout, which is
    a linear programme. Every part of a feasible stretch is feasible, so always taking the longest gives
    the fewest segments (a reconstruction of [1]_). Segments are then merged into ``modes`` groups, the
    cheapest pair first. Takes ``y`` (samples, 1) and ``u`` (samples, inputs).

    Too low a bound invents switches, and one outlier can cost two. Cuts come late rather than early.

    References
    ----------
    .. [1] Sznaier, Control Oriented Learning in the Era of Big Data, sec. III, after Ozay.
    """
    problem = Problem(record, params, _limit)
    points, bound = problem.points, problem.bound()
    starts = _segment(points, bound)
    # A model that is wrong by more than the noise can still stay within its extremes.
    while params.noise_bound is None and len(starts) < problem.count and bound > 10 * EXACT:
        bound *= 0.7
        starts = _segment(points, bound)
    if len(starts) < problem.count:
        raise NotIdentifiableError(
            f"{len(starts)} segment(s) explain the record within noise_bound, too few for {problem.count} "
            "modes. Lower noise_bound or modes."
        )
    segments = np.split(points.r, starts[1:])
    normals, groups = _merge(segments, points.noisy, problem.count)
    labels = np.repeat(groups, [len(segment) for segment in segments])
    ticks = points.ticks[starts]
    ticks -= problem.signals.age[ticks] * points.fresh[starts]
    return problem.finish(Modes(normals, labels), segments=ticks)


def _segment(points: Points, bound: float) -> list[int]:
    """The first point of each segment. None crosses from one run to the next."""
    starts, first = [], 0
    for end in np.flatnonzero(np.append(points.fresh, True))[1:]:
        while first < end:
            starts.append(first)
            first += _longest_feasible(points.r[first:end], bound)
            report_progress(0.3 + 0.4 * first / len(points))
    return starts


def _feasible_normal(r: Floats, bound: float) -> Floats | None:
    normal = np.append(1.0, -np.linalg.lstsq(r[:, 1:], r[:, 0])[0])
    errors = np.abs(r @ normal)
    if errors.max() <= bound:
        return normal
    # The errors of least squares are a point of the dual programme, which settles most cases without it.
    if errors @ errors > bound * errors.sum():
        return None
    normal[1:] = -minimax_fit(r[:, 1:], r[:, 0])
    return normal if np.abs(r @ normal).max() <= bound else None


def _longest_feasible(r: Floats, bound: float) -> int:
    """How many leading rows one model explains, by doubling steps and then bisection."""
    feasible, infeasible, step = 0, len(r) + 1, r.shape[1]
    while infeasible - feasible > 1:
        length = feasible + min(step, (infeasible - feasible) // 2)
        normal = _feasible_normal(r[:length], bound)
        if normal is None:
            infeasible = length
            continue
        # Follow this model for as long as it holds: where it fails is most likely the switch.
        fails = np.abs(r[length : min(4 * length + 64, infeasible - 1)] @ normal) > bound
        gained = int(np.append(fails, True).argmax())
        feasible, step = length + gained, 1 if gained > step else 2 * step
    return max(feasible, 1)


def _merge(segments: list[Floats], noisy: int, count: int) -> tuple[Floats, Ints]:
    """Join the two groups whose union adds least to the residual, until ``count`` are left."""
    slots, dimension = min(_OPEN_GROUPS, len(segments)), segments[0].shape[1]
    grams, residuals = np.zeros((slots, dimension, dimension)), np.zeros(slots)
    costs = np.full((slots, slots), np.inf)
    members: list[list[int]] = [[] for _ in range(slots)]

    def price(slot: int) -> None:
        others = [other for other in range(slots) if members[other] and other != slot]
        joint = fit_planes(np.concatenate([grams[[slot]], grams[others] + grams[slot]]), noisy)[1]
        residuals[slot] = joint[0]
        costs[slot, others] = costs[others, slot] = joint[1:] - joint[0] - residuals[others]

    def merge() -> None:
        pair = divmod(int(costs.argmin()), slots)
        freed, kept = sorted(pair, key=lambda slot: len(members[slot]))
        grams[kept] += grams[freed]
        members[kept] += members[freed]
        members[freed] = []
        costs[freed] = costs[:, freed] = np.inf
        price(kept)

    for number, segment in enumerate(segments):
        if all(members):
            merge()
        slot = members.index([])
        grams[slot], members[slot] = segment.T @ segment, [number]
        price(slot)
    for _ in range(slots - count):
        merge()
    left = [slot for slot in range(slots) if members[slot]]
    groups = np.empty(len(segments), dtype=np.int64)
    for mode, slot in enumerate(left):
        groups[members[slot]] = mode
    return fit_planes(grams[left], noisy)[0], groups
