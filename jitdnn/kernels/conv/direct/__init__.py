"""Direct convolution: the matrix product's tile, summed over the taps of the filter."""
