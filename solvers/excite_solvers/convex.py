"""Solving a cvxpy problem, with its failures put into Excite's terms."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, cast

from excite_solvers.errors import SolverError

if TYPE_CHECKING:
    import cvxpy


class InfeasibleError(SolverError):
    """No point meets the constraints."""

    code = "infeasible"


def solve(problem: cvxpy.Problem, what: str, *, solver: str = "CLARABEL", **options: Any) -> float:
    """Solve ``problem``, which leaves the solution in its variables, and return the optimal value.

    A solution of reduced accuracy is accepted, and ``problem.status`` tells it apart. Whatever rests on
    the constraints holding must therefore be checked by the caller.

    Parameters
    ----------
    what
        The problem's name in a message, such as "The moment relaxation".
    options
        Passed to ``problem.solve``.

    Raises
    ------
    InfeasibleError
        If the solver finds that no point meets the constraints.
    SolverError
        If it ends without a solution for any other reason.
    """
    import cvxpy

    advice = "Look for constant or duplicated channels, or ask for a smaller problem."
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Solution may be inaccurate")
            problem.solve(solver=solver, **options)
    except cvxpy.SolverError as error:
        raise SolverError(f"{what} broke down numerically. {advice}") from error
    except BaseException as error:
        # A panic in Clarabel's Rust code is no Exception, and its class cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        raise SolverError(f"{what} broke down numerically. {advice}") from None
    if problem.status in (cvxpy.INFEASIBLE, cvxpy.INFEASIBLE_INACCURATE):
        raise InfeasibleError(f"{what} has no solution that meets its constraints.")
    if problem.status not in (cvxpy.OPTIMAL, cvxpy.OPTIMAL_INACCURATE):
        raise SolverError(f"{what} ended without a solution ({problem.status}). {advice}")
    return float(cast(float, problem.value))
