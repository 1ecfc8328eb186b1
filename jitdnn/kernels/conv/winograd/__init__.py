"""Winograd's minimal filtering for 3x3 filters: the transforms, the weights, the schedule and the code."""
