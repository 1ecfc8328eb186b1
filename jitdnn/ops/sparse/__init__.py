"""Products with one sparse operand. Only `csr` is loaded before one is met."""
