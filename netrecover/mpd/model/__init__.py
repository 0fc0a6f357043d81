"""Moment models from formulas, arrays and functions."""
