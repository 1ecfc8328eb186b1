"""The public functions: users' arrays and options in, an Op and its buffers out."""
