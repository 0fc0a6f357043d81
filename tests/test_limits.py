import pytest

import netrecover as nr
from netrecover.limits import check_memory


def test_a_job_that_cannot_fit_is_refused_with_its_size():
    check_memory(1e6, "A small job")
    with pytest.raises(nr.InputError, match=r"A large job needs about 5,000,000.0 GB of memory"):
        check_memory(5e15, "A large job")
