"""The ways in for whole programs. Each only builds a graph."""
