"""Counts, as rows that act on links, turns and cells."""
