"""Copies from one layout and type to another, and clears padding. The weight packers use it too."""
