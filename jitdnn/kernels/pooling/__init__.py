"""Pooling: small windows are rows of a fused loop, and wide ones are swept an axis at a time."""
