"""Population codes, and their limits. See docs/coding.md."""
