import pytest
import scipy.linalg  # noqa: F401
from threadpoolctl import threadpool_info, threadpool_limits

from excite_solvers import blas
from excite_solvers.errors import SolverError
from excite_solvers.record import Record
from excite_solvers.registry import Method
from excite_solvers.schema import Strict


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if "scipy_openblas" in pool["prefix"]}


def test_a_method_runs_on_one_thread_and_gives_the_rest_back_even_if_it_fails():
    def solve(record, params):
        raise SolverError(f"threads: {threads()}")

    method = Method("probe", Strict, solve, lambda shape, params: None)
    with threadpool_limits(2):
        with pytest.raises(SolverError, match=r"threads: \{1\}"):
            method.run(Record.of([0.0, 1.0, 0.0], [0.0, 0.0, 1.0]), {})
        assert threads() == {2}


def test_the_last_of_overlapping_fits_lifts_the_limit():
    first, second = blas.one_thread(), blas.one_thread()
    with threadpool_limits(2):
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert threads() == {1}
        assert threads() == {2}
