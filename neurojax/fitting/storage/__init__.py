"""Saved fits: one file, with a format version and no code."""
