"""Building tables, and counting what was drawn or logged."""
