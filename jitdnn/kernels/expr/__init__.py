"""The one elementwise language: its nodes, its functions, and the way from them to instructions."""
