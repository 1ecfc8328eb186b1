"""One module per primitive: check the arguments, choose a kernel, hold the constants. Private."""
