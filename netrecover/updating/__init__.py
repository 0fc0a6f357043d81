"""Beliefs updated on data and moments together."""
