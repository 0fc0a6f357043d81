"""Stochastic user equilibrium: a smooth model of route choice, whose costs can be learned."""
