"""Bases, terms, families, penalties and the `GLM`: small frozen Equinox modules."""
