"""One file to a pass. `graph/pipeline.py` has their order."""
