"""Products with quantised weights, which are decoded in registers."""
