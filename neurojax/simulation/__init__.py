"""Responses drawn from a model, and spike times in continuous time."""
