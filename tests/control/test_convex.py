"""A solver's failures arrive as Excite's errors."""

import cvxpy as cp
import pytest

from excite_solvers.convex import InfeasibleError, solve
from excite_solvers.errors import SolverError


def test_each_outcome():
    x = cp.Variable()
    assert solve(cp.Problem(cp.Minimize(x), [x >= 2]), "It") == pytest.approx(2)
    with pytest.raises(InfeasibleError, match="It has no solution"):
        solve(cp.Problem(cp.Minimize(x), [x >= 2, x <= 1]), "It")
    with pytest.raises(SolverError, match="unbounded"):
        solve(cp.Problem(cp.Minimize(x), [x <= 1]), "It")
