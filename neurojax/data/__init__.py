"""Recordings: exact binning and resampling. Host code, in float64 and integers."""
