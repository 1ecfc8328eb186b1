"""One class per primitive: its problems, its flags, and operands to try it on. Importing one lists it."""

from jitdnn.cli.drivers import conv, elementwise, layout, matmul, network, sparse

__all__ = ["conv", "elementwise", "layout", "matmul", "network", "sparse"]
