"""The problem y = A x: operators, solvers, diagnosis, uncertainty and balancing."""
