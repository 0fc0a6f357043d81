"""Distributions over the routes between two nodes."""
