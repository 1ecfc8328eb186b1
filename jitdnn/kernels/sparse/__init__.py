"""The product of a sparse matrix A and a dense one B, with lanes along B's columns."""
