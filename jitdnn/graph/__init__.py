"""Whole programs: a graph of arrays, the passes that turn it into steps, and the running of those."""
