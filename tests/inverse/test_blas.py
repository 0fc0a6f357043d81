import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import netrecover as nr
from netrecover.inverse.linalg.blas import one_blas_thread


def threads():
    return {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}


def test_the_users_settings_return_for_long_calls_and_after_an_error():
    nr.recover([[1, 2]], [1.5])
    with threadpool_limits(2):
        before = threads()
        with one_blas_thread:
            with one_blas_thread.unless_long(1e12):
                assert threads() == before
            assert all(count == 1 for path, count in threads().items() if "numpy.libs" in path)
        with pytest.raises(nr.InfeasibleError):
            nr.recover([[1, 2]], [5])
        assert threads() == before
