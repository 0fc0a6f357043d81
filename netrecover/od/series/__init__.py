"""Flows over time: a prior learned from the loads, then a projection at each time."""
