"""One frozen, data-free Op for each primitive, and the plans that run them."""
