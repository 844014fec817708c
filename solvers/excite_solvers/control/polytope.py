"""Linear programs over the coefficients that keep every equation error of one state within a bound.

Few samples ever bind, so each program starts from a handful and adds those that its solution violates.
"""

from __future__ import annotations

import highspy
import numpy as np

from excite_solvers.errors import SolverError
from excite_solvers.schema import Floats, Ints


class LinearProgram:
    """A minimisation that gains rows and changes its costs, each solve starting from the last."""

    def __init__(self, low: Floats, high: Floats) -> None:
        self._highs = highspy.Highs()
        self._highs.setOptionValue("output_flag", False)
        self._highs.setOptionValue("presolve", "off")
        self._highs.addVars(len(low), low, high)
        self._columns = np.arange(len(low), dtype=np.int32)

    def add_rows(self, rows: Floats, low: Floats | float, high: Floats | float) -> None:
        row, column = np.nonzero(rows)
        count = len(rows)
        starts = np.searchsorted(row, np.arange(count)).astype(np.int32)
        sides = np.full(count, low), np.full(count, high)
        self._highs.addRows(count, *sides, len(row), starts, column.astype(np.int32), rows[row, column])

    def set_entry(self, row: int, column: int, value: float) -> None:
        self._highs.changeCoeff(row, column, value)

    def minimise(self, cost: Floats) -> Floats:
        self._highs.changeColsCost(len(cost), self._columns, cost)
        for _ in range(2):
            self._highs.run()
            if self._highs.getModelStatus() == highspy.HighsModelStatus.kOptimal:
                self._solution = self._highs.getSolution()
                return np.array(self._solution.col_value)
            self._highs.clearSolver()  # A warm start can stall where a cold one does not.
        raise SolverError(
            "A linear program broke down numerically. Look for nearly duplicated channels, or use s_lemma."
        )

    def multipliers(self) -> Floats:
        return np.array(self._solution.row_dual)


def _largest(values: Floats, count: int) -> Ints:
    return np.argpartition(-values, count)[:count] if len(values) > count else np.arange(len(values))


def least_peak(basis: Floats, errors: Floats) -> float:
    """The least value that the largest entry of ``|errors - basis @ z|`` can take."""
    peak, size = float(np.abs(errors).max()), basis.shape[1]
    if peak == 0:
        return 0.0
    errors = errors / peak
    program = LinearProgram(np.append(np.full(size, -1.0), 0), np.ones(size + 1))
    point, used = np.zeros(size + 1), np.zeros(len(errors), dtype=bool)
    while True:
        excess = np.where(used, -1, np.abs(errors - basis @ point[:-1]) - point[-1])
        new = _largest(excess, 4 * size)
        if not len(new := new[excess[new] > 1e-9]):
            return peak * float(point[-1])
        used[new] = True
        rows, ones = basis[new], np.ones((len(new), 1))
        program.add_rows(
            np.block([[rows, ones], [-rows, ones]]), np.append(errors[new], -errors[new]), np.inf
        )
        point = program.minimise(np.eye(size + 1)[-1])


class Polytope:
    """All ``z`` with ``|errors - basis @ z| <= bound``. Within the class, the unit of length is ``bound``.

    The columns of ``basis`` are orthogonal to each other and to ``errors`` and have unit mean square, so the
    polytope lies inside the unit ball. With ``most_samples``, only that many of the largest errors count,
    which can only enlarge it.
    """

    def __init__(self, basis: Floats, errors: Floats, bound: float, most_samples: int | None = None) -> None:
        if most_samples and len(errors) > most_samples:
            kept = _largest(np.abs(errors), most_samples)
            basis, errors = basis[kept], errors[kept]
        self._unit = bound * (1 + 1e-6)  # So that it is not empty to within the solver's tolerance.
        self._basis, self._errors = basis, errors / self._unit
        self._program = LinearProgram(np.full(basis.shape[1], -1.0), np.ones(basis.shape[1]))
        self._used = np.zeros(0, dtype=np.int64)
        self._add(_largest(np.abs(errors), 8 * basis.shape[1]))

    def support(self, directions: Floats) -> tuple[Floats, Floats]:
        """For each row ``c``: an upper bound on ``c @ z`` over the polytope, and a ``z`` that attains it.

        The bound holds whatever the solver did. It is rebuilt from the multipliers ``y``, as
        ``c @ z = y @ basis @ z + (c - y @ basis) @ z <= y @ errors + |y|_1 + |c - y @ basis|_2``.
        """
        lengths = np.linalg.norm(directions, axis=1)
        units = directions / np.maximum(lengths, 1e-300)[:, None]
        bounds, points = np.empty(len(units)), np.empty_like(units)
        for index, unit in enumerate(units):
            points[index] = self._vertex(unit)
            y = -self._program.multipliers()
            rest = unit - y @ self._basis[self._used]
            bounds[index] = y @ self._errors[self._used] + np.abs(y).sum() + np.sqrt(rest @ rest)
        return self._unit * bounds * lengths, self._unit * points

    def _vertex(self, direction: Floats) -> Floats:
        while True:
            point = self._program.minimise(-direction)
            excess = np.abs(self._errors - self._basis @ point) - 1
            excess[self._used] = 0
            if not len(beyond := np.flatnonzero(excess > 1e-7)):
                return point
            self._add(beyond[_largest(excess[beyond], len(point))])

    def _add(self, samples: Ints) -> None:
        self._used = np.append(self._used, samples)
        self._program.add_rows(self._basis[samples], self._errors[samples] - 1, self._errors[samples] + 1)
