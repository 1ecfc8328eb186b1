"""Functions of broadcast arrays, one element at a time: what they compute, the loop, and its tasks."""
