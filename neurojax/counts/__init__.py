"""Count models. See docs/counts.md."""
