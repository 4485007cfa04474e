"""Signal detection. See docs/detection.md."""
