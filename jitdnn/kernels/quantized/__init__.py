"""Products with quantised weights: decoded in registers for a few rows, and by panels for many."""
