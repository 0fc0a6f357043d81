from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import netrecover as nr
from netrecover.limits import check_memory


def test_a_job_that_cannot_fit_is_refused_with_its_size():
    check_memory(1e6, "A small job")
    with pytest.raises(nr.InputError, match=r"A large job needs about 5,000,000.0 GB of memory"):
        check_memory(5e15, "A large job")


@pytest.mark.parametrize(
    "job",
    [
        lambda: nr.fit_ensemble(degrees=np.full(20_000, 3)).probabilities(),
        lambda: nr.fit_ensemble(degrees=np.full(10_000, 3)).pair_table(),
        lambda: nr.fit_ensemble(degrees=np.full(10_000, 3)).sample(1000),
        lambda: nr.fit_ensemble(strengths=np.linspace(1.5, 2.5, 20_000)),
        lambda: nr.Dirichlet(np.ones(20_000)).cov(),
        lambda: nr.Dirichlet([1, 1]).sample(200_000_000),
        lambda: nr.Discrete.product(a=range(9000), b=range(9000)).probabilities,
        lambda: nr.Discrete.product(a=range(2000), b=range(2000)).update(mean=9, divergence=-1),
    ],
)
def test_jobs_within_the_limits_are_refused_if_the_machine_is_small(job, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=5e8))
    with pytest.raises(nr.InputError, match=r"GB of memory, and 0.5 GB is available"):
        job()
