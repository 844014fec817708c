"""From time stamps to even ticks. A lost row stays a gap, and time is never closed up."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from excite.files.table import MAX_VALUES, UnreadableFileError, check_size
from excite_solvers.results import Finding
from excite_solvers.schema import Floats, Ints

# After a pause of more ticks than this, a new run begins.
LONGEST_GAP = 1000
# A step within this share of a tick of a whole number of ticks is jitter.
_JITTER = 0.25
# In uneven stamps, a step this many times the usual long one is a gap rather than something to interpolate.
_GAP_STEPS = 3
_LONGEST_BURST = 100


@dataclass(frozen=True)
class Stretch:
    """Rows of a file that belong to one run."""

    rows: Ints | slice
    stamps: Floats
    ticks: Ints | None = None  # Each row's tick; None if the stamps are uneven.


@dataclass
class Grid:
    step: float  # In the unit of the stamps.
    stretches: list[Stretch]
    findings: list[Finding] = field(default_factory=list)

    def times(self, stretch: Stretch) -> Floats:
        """When each tick of a stretch took place."""
        if stretch.ticks is not None:
            return np.interp(np.arange(stretch.ticks[-1] + 1), stretch.ticks, stretch.stamps)
        count = (stretch.stamps[-1] - stretch.stamps[0]) / self.step + 1 + 1e-9
        check_size(count, MAX_VALUES, "rows")
        return stretch.stamps[0] + self.step * np.arange(int(count))

    def place(self, stretch: Stretch, values: Floats, held: bool) -> Floats:
        """One channel at the ticks of a stretch."""
        if stretch.ticks is None:
            return resample(stretch.stamps, values[stretch.rows], self.times(stretch), self.step, held)
        if stretch.ticks[-1] + 1 == len(stretch.ticks):
            return values[stretch.rows]
        placed = np.full(stretch.ticks[-1] + 1, np.nan)
        placed[stretch.ticks] = values[stretch.rows]
        return placed


def resample(
    stamps: Floats, values: Floats, times: Floats, step: float, held: bool, gaps: bool = True
) -> Floats:
    """An output, interpolated at ``times``; or a ``held`` input, averaged over the tick that starts there."""
    before = np.clip(np.searchsorted(stamps, times + 1e-9 * step, "right") - 1, 0, len(stamps) - 1)
    steps = np.diff(stamps, append=stamps[-1] + step)
    if held:
        missing = np.isnan(values)
        offset = values[np.argmin(missing)]  # Keeps the running sum small, and a constant exact.
        edges = np.append(stamps, max(stamps[-1], times.max()) + 2 * step)

        def mean(signal: Floats) -> Floats:
            area = np.append(0, np.cumsum(signal * np.diff(edges)))
            return (np.interp(times + step, edges, area) - np.interp(times, edges, area)) / step

        result = mean(np.where(missing, 0, values - offset)) + offset
        if missing.any():
            result[mean(missing.astype(float)) > 1e-6] = np.nan
    else:
        result = np.interp(times, stamps, values)
        result[times > stamps[-1] + step / 2] = np.nan
    result[times < stamps[0] - step / 2] = np.nan
    if gaps:
        longest = _GAP_STEPS * max(step, float(np.quantile(steps, 0.9)))
        result[(steps[before] > longest) & (times > stamps[before] + step / 2)] = np.nan
    return result


def find_grid(
    stamps: Floats, restarts: list[int], wanted: float | None = None, tick: float | None = None
) -> Grid:
    """Even ticks for a file's rows.

    ``wanted`` is the spacing to take if the stamps are uneven and near it. ``tick`` is the spacing of
    stamps that a sample counter has shown to be even.
    """
    findings: list[Finding] = []
    if not restarts and not tick and (even := _even_step(stamps, findings)):
        return Grid(even, [Stretch(slice(None), stamps, np.arange(len(stamps)))], findings)
    stretches = [_spread(each, findings) for each in _rising(_filled(stamps, findings), restarts, findings)]
    stretches = [each for each in stretches if len(each.stamps) > 1]
    if not stretches:
        raise UnreadableFileError(
            "Its time stamps do not advance. Ignore them with --time none --dt SECONDS."
        )
    steps = np.concatenate([np.diff(each.stamps) for each in stretches])
    if not tick and (even := _common_step(stretches, findings)):
        tick = even
        stretches = [Stretch(each.rows, each.stamps, np.arange(len(each.stamps))) for each in stretches]
    elif rough := tick or _usual_step(steps):
        stretches = [
            Stretch(each.rows, each.stamps, _ticks(each.stamps, rough)) for each in _cut(stretches, rough)
        ]
        tick = tick or _exact_step(stretches)
    else:
        # A solver's variable steps span decades, and their median could make the grid enormous.
        tick = max(float(np.median(steps)), float(steps[steps <= np.quantile(steps, 0.99)].mean()) / 4)
        tick = wanted if wanted and 0.5 <= wanted / tick <= 2 else float(f"{tick:.3g}")
        stretches = _cut(stretches, tick)
        low, high = np.quantile(steps / tick, [0.01, 0.99])
        message = (
            f"The time stamps are uneven, with steps of {low:.2g} to {high:.2g} times the sample time, so "
            "the record was resampled: outputs by interpolation, inputs as held between rows."
        )
        findings.append(Finding(code="resampled", message=message))
    if lost := sum(each.ticks[-1] + 1 - len(each.ticks) for each in stretches if each.ticks is not None):
        message = f"The time stamps show that rows are lost: {lost:,}. They count as missing values."
        findings.append(Finding(code="lost_rows", message=message))
    return Grid(tick, stretches, list({finding.code: finding for finding in findings}.values()))


def counted_step(stamps: Floats, counter: Floats) -> float | None:
    """The spacing of rows whose stamps follow a counter of samples exactly."""
    counts = np.diff(counter)
    if not 0 < counts.min() <= counts.max() < 2**53:
        return None
    step = (stamps[-1] - stamps[0]) / (counter[-1] - counter[0])
    spread = float(np.ptp(stamps - step * counter))
    if not spread < 1e-3 * step:
        return None
    return _shortest(stamps, counter, step, spread) * int(np.gcd.reduce(counts.astype(np.int64)))


def _line(stamps: Floats) -> tuple[float, float]:
    """The slope of the stamps against the rows, and the width of the band that they keep around it."""
    rows = np.arange(len(stamps)) - (len(stamps) - 1) / 2
    elapsed = stamps - stamps[0]
    step = float(rows @ elapsed / (rows @ rows))
    return step, float(np.ptp(elapsed - step * rows))


def _even_step(stamps: Floats, findings: list[Finding]) -> float | None:
    """The step of stamps that lie on one line, but for jitter or for being rounded when written."""
    steps = np.diff(stamps)
    if not len(steps) or not steps.min() > 0:
        return None
    step, spread = _line(stamps)
    if not spread < 2 * _JITTER * step:
        digit = np.ptp(steps)
        if not (abs(np.log10(digit) - np.round(np.log10(digit))) < 0.01 and spread < 1.1 * digit < step):
            return None
        message = "The time stamps have too few digits for the sampling, and the rows were taken as even."
        findings.append(Finding(code="coarse_stamps", message=message))
    return _shortest(stamps, np.arange(len(stamps)), step, spread)


def _common_step(stretches: list[Stretch], findings: list[Finding]) -> float | None:
    """The step of stretches that are all even, at one rate."""
    found: list[Finding] = []
    first, *others = sorted(stretches, key=lambda each: -len(each.stamps))
    step = _even_step(first.stamps, found)
    if not step or any(abs((_even_step(each.stamps, found) or 0) / step - 1) > 0.01 for each in others):
        return None
    findings += found
    return step


def _shortest(stamps: Floats, ticks: Ints | Floats, step: float, spread: float) -> float:
    """The step with the fewest digits that explains the stamps as well as the measured one does."""
    slack = (spread + 2 * np.spacing(np.abs(stamps[[0, -1]]).max())) / (ticks[-1] - ticks[0])
    short = (float(f"{step:.{digits}g}") for digits in range(1, 18))
    best = next((value for value in short if abs(value - step) <= min(slack, 0.02 * step)), step)
    if spread < 1e-6 * step:  # Stamps that a program wrote as tick * dt give that very dt.
        ratio = stamps[-1] / ticks[-1]
        for value in (best, ratio, np.nextafter(ratio, 0), np.nextafter(ratio, np.inf)):
            if value * ticks[1] == stamps[1] and (value * ticks == stamps).all():
                return float(value)
    return best


def _exact_step(stretches: list[Stretch]) -> float:
    longest = max(stretches, key=lambda each: len(each.stamps))
    assert longest.ticks is not None
    step = float(longest.stamps[-1] - longest.stamps[0]) / int(longest.ticks[-1])
    offsets = longest.stamps - step * longest.ticks
    return _shortest(longest.stamps, longest.ticks, step, float(np.median(np.abs(np.diff(offsets)))) * 3)


def _usual_step(steps: Floats) -> float | None:
    """The length of one tick, if nearly every step is close to a whole number of them."""
    # The median step is two ticks where half of the rows are lost.
    for tick in np.quantile(steps, [0.5, 0.2], method="lower"):
        for _ in range(2):
            tick = steps[np.round(steps / tick) == 1].mean()
        ticks = np.maximum(1, np.round(steps / tick))
        if np.mean(np.abs(steps / tick - ticks) < _JITTER) >= 0.9:
            return float(tick)
    return None


def _ticks(stamps: Floats, step: float) -> Ints:
    """Each row's tick. Rounding the steps, not the stamps, follows a clock that drifts."""
    steps = np.diff(stamps) / step
    counts = np.round(steps).astype(np.int64)
    # Rows stamped late come in a burst, and go back to the ticks that they left free.
    for late in np.flatnonzero(counts == 0):
        before = counts[max(0, late - _LONGEST_BURST) : late]
        if len(free := np.flatnonzero(before > 1)):
            before[free[-1]] -= 1
        counts[late] = 1
    return np.append(0, np.cumsum(counts))


def _cut(stretches: list[Stretch], step: float) -> list[Stretch]:
    """Start a new run after a long pause, so that memory follows the rows and not the time that passed."""
    gaps = [np.diff(each.stamps) / step for each in stretches]
    filled = sum(gap[gap <= LONGEST_GAP].sum() for gap in gaps)
    longest = LONGEST_GAP if filled <= max(10**6, 4 * sum(map(len, gaps))) else 4
    pieces = []
    for stretch, gap in zip(stretches, gaps, strict=True):
        edges = [0, *(np.flatnonzero(gap > longest + 0.5) + 1), len(stretch.stamps)]
        pieces += [_part(stretch, slice(start, end)) for start, end in pairwise(edges) if end - start > 1]
    if not pieces:
        raise UnreadableFileError(
            "Its time stamps follow no rhythm. Ignore them with --time none --dt SECONDS."
        )
    return pieces


def _part(stretch: Stretch, which: slice | Ints) -> Stretch:
    assert isinstance(stretch.rows, np.ndarray)
    return Stretch(stretch.rows[which], stretch.stamps[which])


def _filled(stamps: Floats, findings: list[Finding]) -> Floats:
    """A row without a stamp comes one step after the last, or as far as there is room."""
    known = np.flatnonzero(np.isfinite(stamps))
    if len(known) in (0, 1, len(stamps)):
        return stamps
    rows, step = np.arange(len(stamps)), np.median(np.diff(stamps[known]) / np.diff(known))
    last = known[np.maximum(0, np.searchsorted(known, rows, "right") - 1)]
    stepped = stamps[last] + step * (rows - last)
    between = np.interp(rows, known, stamps[known], left=np.nan, right=np.nan)
    message = f"Rows without a time stamp were placed by their neighbours: {len(stamps) - len(known):,}."
    findings.append(Finding(code="missing_stamps", message=message))
    return np.where(np.abs(between - stamps[last]) < np.abs(stepped - stamps[last]), between, stepped)


def _rising(stamps: Floats, restarts: list[int], findings: list[Finding]) -> list[Stretch]:
    """Stretches in which time does not go back."""
    whole = Stretch(np.arange(len(stamps)), stamps)
    steps = np.diff(stamps)
    if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0):
        whole, restarts = _part(whole, slice(None, None, -1)), []
        steps = np.diff(whole.stamps)
        findings.append(
            Finding(code="reordered", message="The newest row came first, so the rows were reversed.")
        )
    if not (steps > 0).any():
        return []
    usual = np.median(steps[steps > 0])
    # A row that arrived a little late is sorted in. Time that goes further back starts a new run.
    edges = sorted({0, *restarts, *(np.flatnonzero(steps < -3.5 * usual) + 1).tolist(), len(stamps)})
    stretches = [_part(whole, slice(start, end)) for start, end in pairwise(edges) if end - start > 1]
    for index, stretch in enumerate(stretches):
        if (np.diff(stretch.stamps) < 0).any():
            stretches[index] = _part(stretch, np.argsort(stretch.stamps, kind="stable"))
            findings.append(Finding(code="reordered", message="Rows were sorted by their time stamps."))
    return stretches


def _spread(stretch: Stretch, findings: list[Finding]) -> Stretch:
    """Rows that share a stamp: a few are repeats, and many come from a clock coarser than the sampling."""
    stamps = stretch.stamps
    first = np.flatnonzero(np.diff(stamps, prepend=-np.inf) > 0)
    repeats = len(stamps) - len(first)
    if not repeats:
        return stretch
    doubled = np.diff(first, append=len(stamps)) > 1
    # With a coarse clock, a shared stamp recurs all through the log.
    regular = doubled.sum() > 2 and _line(stamps)[1] < 1.1 * np.diff(stamps[first]).min()
    if len(first) < 3 or not (regular or doubled.sum() > max(2, 0.1 * len(first))):
        message = f"Of rows with the same time stamp only the last was kept; dropped: {repeats:,}."
        findings.append(Finding(code="repeated_stamps", message=message))
        return _part(stretch, np.append(first[1:], len(stamps)) - 1)
    message = "The time stamps are coarser than the sampling, so the rows were spread evenly between them."
    findings.append(Finding(code="coarse_stamps", message=message))
    # The first stamp may have begun before the log did.
    anchors = first[1:]
    steps = np.diff(stamps[anchors]) / np.diff(anchors)
    paused = np.diff(stamps[anchors]) > 2.5 * np.median(np.diff(stamps[anchors]))
    step = float(np.average(steps[~paused], weights=np.diff(anchors)[~paused]))
    spacing = np.full(len(stamps), step)
    spacing[anchors[1:][paused]] += ((steps - step) * np.diff(anchors))[paused]
    return Stretch(stretch.rows, stamps[anchors[0]] + np.cumsum(spacing) - step * (anchors[0] + 1))
