"""Minimum power divergence estimation of moment models."""
