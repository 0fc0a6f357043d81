import numpy as np
import pytest
from numpy.testing import assert_allclose

import netrecover as nr

DRAWS = 20_000
CASES = {
    "three kinds": (1, [11, 2, 7], [1, 2, 3], 2.3),
    "an unseen outcome carries mass": (0.5, [1e6, 2e5, 0], [1, 2, 3], 2.3),
    "a tiny concentration carries mass": (0.001, [500, 200, 0], [1, 2, 3], 1.6),
    "an unseen outcome barely carries mass": (0.01, [1e4, 1e4, 0], [1, 2, 3], 1.72),
    "two unseen outcomes": (0.1, [1e5, 1e5, 0, 0], [[0, 0], [1, 0], [2, 1], [3, 0]], [1.4, 0.2]),
    "three scales": (0.5, [1e6, 1e3, 0], [[0, 0], [1, 0], [0, 1]], [0.3, 0.3]),
    "shapes that underflow": (0.001, [0, 0, 0], [1, 2, 3], 2.3),
}


@pytest.mark.parametrize("name", CASES)
def test_draws_have_the_exact_means_and_variances(name):
    concentration, counts, f, mean = CASES[name]
    post = nr.Dirichlet(np.full(len(counts), concentration)).update(counts, f, mean)
    draws = post.sample(DRAWS, seed=1)
    assert_allclose(draws.sum(axis=1), 1)
    assert (abs(draws.mean() - post.mean()) < 4 * post.std() / DRAWS**0.5).all()
    squares = (draws - post.mean()) ** 2
    assert (abs(squares.mean() - post.var()) < 4 * squares.std() / DRAWS**0.5).all()


def test_a_seed_repeats_the_draws():
    post = nr.Dirichlet([1, 1, 1]).update([11, 2, 7], [1, 2, 3], 2.3)
    assert post.sample(5, seed=3).equals(post.sample(5, seed=3))
    assert post.sample(0).shape == (0, 3)
