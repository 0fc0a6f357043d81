"""Plots and the HTML report, chosen by the result's type."""
