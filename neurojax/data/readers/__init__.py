"""Readers of the files and objects that labs keep spikes in."""
