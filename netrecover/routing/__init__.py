"""From a graph to a routing operator: shortest, logit and equilibrium routes."""
