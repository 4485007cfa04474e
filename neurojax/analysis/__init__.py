"""What people do with a fit: intervals, tests, comparisons and connectivity."""
