"""Every suite. To add one, write a `Problem` and a `Suite` in a module here, and list it below."""

from bench.suites import conv, elementwise, layout, matmul, networks, programs, pytorch, sparse

SUITES = {
    suite.name: suite
    for module in (programs, networks, matmul, conv, pytorch, sparse, elementwise, layout)
    for suite in module.SUITES
}
