"""Dual Newton, and what is tried when it stalls."""
