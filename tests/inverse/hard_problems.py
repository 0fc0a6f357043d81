"""Seeded problems that mix every hard feature, and independent checks of what comes back."""

import numpy as np
from scipy.optimize import linprog

import netrecover as nr

GAMMAS = [-2, -1, -0.5, 0, 0.5, 1, 2]


def generate(seed):
    """The arguments of `recover`, and whether they were made feasible."""
    rng = np.random.default_rng(seed)
    m = rng.integers(2, 25)
    n = rng.integers(m + 1, 6 * m + 5)
    A = [
        lambda: 1.0 * (rng.random((m, n)) < 0.25),
        lambda: rng.random((m, n)),
        lambda: rng.normal(size=(m, n)),
        lambda: rng.integers(-2, 3, (m, n)) * (rng.random((m, n)) < 0.3) * 1.0,
    ][rng.integers(4)]()
    if rng.random() < 0.5:  # redundant rows
        A = np.vstack([A, rng.integers(0, 2, (rng.integers(1, 5), m)) @ A])
    if rng.random() < 0.3:  # nearly dependent rows
        A = np.vstack([A, A[rng.integers(m)] + 10 ** rng.uniform(-10, -3) * rng.normal(size=n)])
    truth = rng.lognormal(0, 1, n)
    prior = truth * rng.lognormal(0, 0.5, n)
    if rng.random() < 0.3:
        prior *= 1000.0 ** rng.choice([-1, 1])
    elif rng.random() < 0.4:
        prior *= 1000.0 ** rng.uniform(-1, 1, n)
    if rng.random() < 0.4:  # data that force most unknowns to zero
        truth[rng.permutation(n)[max(1, rng.integers(1, m) // 2) :]] = 0
    y = A @ truth

    feasible = rng.random() < 0.8
    if not feasible:  # one more row, chosen so that `weights` proves the conflict
        weights = rng.normal(size=len(A)) * (rng.random(len(A)) < 0.3)
        slack = rng.random(n) * (rng.random(n) < 0.5) * rng.integers(2)
        A = np.vstack([A, -weights @ A - slack])
        y = np.append(y, -weights @ y + 10 ** rng.uniform(-4, 0) * (1 + abs(weights) @ abs(y)))
    if rng.random() < 0.4:
        units = 10 ** rng.uniform(-9, 9, len(A))
        A, y = A * units[:, None], y * units
    unit = 10 ** rng.uniform(-9, 9) if rng.random() < 0.4 else 1.0
    divergence = [*map(nr.CressieRead, GAMMAS), nr.Mixture(rng.random())]
    divergence.append(nr.CressieRead(rng.uniform(-3, 3)))
    return feasible, {
        "A": A,
        "y": y * unit,
        "prior": prior * unit,
        "divergence": divergence[rng.integers(len(divergence))],
        "total": truth.sum() * unit if rng.random() < 0.3 else None,
    }


def with_total(problem):
    """`A`, `y` and the prior, with the total as one more row."""
    A, y, prior, total = (problem[name] for name in ("A", "y", "prior", "total"))
    if total is None:
        return A, y, prior
    return np.vstack([A, np.ones(len(prior))]), np.append(y, total), prior * total / prior.sum()


def slope(divergence, t):
    if isinstance(divergence, nr.Mixture):
        return (1 - divergence.alpha) * np.log(t) + divergence.alpha * (1 - 1 / t)
    return np.log(t) if divergence.gamma == 0 else (t**divergence.gamma - 1) / divergence.gamma


def optimality_error(problem, x, multipliers):
    """The worst relative miss of feasibility, stationarity and the conditions at zero."""
    A, y, prior = with_total(problem)
    divergence = problem["divergence"]
    size = np.maximum(abs(A) @ x, abs(y)) + 1e-4 * (y == 0) * (abs(A) @ prior) + 1e-300
    errors = [-x.min() / prior.max(), (abs(A @ x - y) / size).max()]
    u, terms = multipliers @ A, 1 + abs(multipliers) @ abs(A)
    positive = x > 1e-280 * prior
    stationary = slope(divergence, x[positive] / prior[positive]) - u[positive]
    errors.append((abs(stationary) / terms[positive]).max(initial=0))
    gamma = getattr(divergence, "gamma", -1)
    at_zero = (
        -1 / gamma if gamma > 0 else slope(divergence, np.float64(1e-280 if gamma > -1 else 1e-90))
    )
    unexplained = ~positive & (u - at_zero > 1e-8 * terms)
    if unexplained.any():
        errors.append(_room_to_grow(A, x, positive, unexplained))
    return max(errors)


def _room_to_grow(A, x, positive, zeros):
    """Zero if no direction that keeps `A x` lets these zeros rise; else 1."""
    A = A / (np.linalg.norm(A, axis=1, keepdims=True) + 1e-300)
    basis, strengths, _ = np.linalg.svd(A[:, positive])
    # Rows that the positive unknowns cannot make up for, made orthonormal for the LP's sake.
    rest = basis[:, (strengths > 1e-13).sum() :].T @ A[:, ~positive]
    _, strengths, rows = np.linalg.svd(rest, full_matrices=False)
    rows = rows[strengths > 1e-13]
    answer = linprog(-1.0 * zeros[~positive], A_eq=rows, b_eq=np.zeros(len(rows)), bounds=(0, 1))
    return float(-answer.fun > 1e-3)


def proves_infeasibility(problem, certificate):
    """Farkas: `w . A <= 0` and `w . y > 0` leave no `x >= 0` with `A x = y`."""
    A, y, _ = with_total(problem)
    weights = np.zeros(len(y))
    for row, weight in certificate.items():
        weights[-1 if row == "total" else row] = weight
    no_column_helps = (weights @ A <= 1e-9 * (abs(weights) @ abs(A)).max()).all()
    return no_column_helps and weights @ y > 1e-8 * (abs(weights) @ abs(y))


def generate_with_limits(seed):
    """A feasible problem with every kind of row, and limits and confidences on the unknowns."""
    rng = np.random.default_rng(seed)
    m = rng.integers(3, 25)
    n = rng.integers(m, 5 * m)
    A = (rng.random((m, n)) < 0.3) * (rng.normal(size=(m, n)) if rng.random() < 0.3 else 1.0)
    A[-1] = A[0] + A[1]
    truth = rng.lognormal(0, 1, n) * 10 ** rng.uniform(-9, 9)
    prior = truth * rng.lognormal(0, rng.choice([0.3, 1.5]), n) * rng.choice([0.02, 1, 1, 50])
    loads, size, kind = A @ truth, abs(A) @ truth + truth.mean(), rng.integers(0, 6, m)
    sd = np.where((kind == 1) | (kind == 2), size * 10 ** rng.uniform(-4, -1), 0)
    wild = np.where(kind == 1, rng.choice([1, 1, 0.5, 2], m), 1)  # readings that limits keep unmet
    some = rng.random((2, n)) < rng.choice([0, 0.3, 1])
    return {
        "A": A,
        "y": np.where(kind <= 2, wild * loads + sd * rng.normal(size=m), np.nan),
        "sd": sd,
        "lower": np.where(np.isin(kind, (2, 3, 4)), loads - 0.1 * size * rng.random(m), -np.inf),
        "upper": np.where(np.isin(kind, (2, 3, 5)), loads + 0.1 * size * rng.random(m), np.inf),
        "prior": prior,
        "confidence": rng.lognormal(0, rng.choice([0, 1]), n),
        "minimum": np.where(some[0], truth * rng.random(n), 0),
        "maximum": np.where(some[1], truth * (1 + rng.random(n)), np.inf),
        "dispersion": truth.mean(),
        "divergence": nr.CressieRead(rng.choice(GAMMAS)),
        "total": None,
    }


def duality_gap(problem, x, multipliers):
    """The primal value less the dual, relative to their terms; infinite if `x` is not allowed."""
    A, q, y, weight = (problem[name] for name in ("A", "prior", "y", "confidence"))
    divergence, variance = problem["divergence"], problem["sd"] ** 2 / problem["dispersion"]
    exact = ~np.isnan(y) & (variance == 0)
    lower, upper = (np.where(exact, y, problem[end]) for end in ("lower", "upper"))
    loads, slack = A @ x, 1e-8 * abs(A) @ x
    inside = (x >= problem["minimum"] * (1 - 1e-12)) & (x <= problem["maximum"] * (1 + 1e-12))
    if not (inside.all() and (loads >= lower - slack).all() and (loads <= upper + slack).all()):
        return np.inf

    def lagrangian(x, z):
        misses = np.where(variance > 0, (z - y) ** 2 / (2 * variance), 0)
        return weight * q @ divergence.phi(x / q) + misses.sum(), multipliers @ (z - A @ x)

    with np.errstate(all="ignore"):
        u, gamma = multipliers @ A / weight, divergence.gamma
        free = np.maximum(1 + gamma * u, 0) ** (1 / gamma) if gamma else np.exp(u)
        best_x = np.clip(q * free, problem["minimum"], problem["maximum"])
        pulled = np.where(multipliers == 0, loads, -np.sign(multipliers) * np.inf)
        best_z = np.clip(np.where(variance > 0, y - variance * multipliers, pulled), lower, upper)
        primal, dual = lagrangian(x, loads)[0], sum(lagrangian(best_x, best_z))
    return abs(primal - dual) / (primal + abs(multipliers) @ abs(A) @ x + 1e-9 * q.sum())
