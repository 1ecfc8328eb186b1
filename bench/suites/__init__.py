"""Every suite. To add one, write a `Problem` and a `Suite` in a module here, and list it below."""

from bench.suites import conv, elementwise, matmul, sparse

SUITES = {suite.name: suite for module in (matmul, conv, sparse, elementwise) for suite in module.SUITES}
