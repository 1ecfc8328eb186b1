"""A convolution's gradient for its weights."""
