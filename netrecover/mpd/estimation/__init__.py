"""The nested optimisation of a minimum power divergence fit."""
