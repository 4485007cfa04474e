"""Plots, with matplotlib."""
