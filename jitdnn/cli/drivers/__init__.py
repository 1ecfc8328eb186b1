"""One module per primitive: its descriptors, its flags, and operands to try it on."""

from jitdnn.cli.case import Case
from jitdnn.cli.drivers.conv import ConvCase
from jitdnn.cli.drivers.elementwise import ELEMENTWISE_CASES
from jitdnn.cli.drivers.layout import LAYOUT_CASES
from jitdnn.cli.drivers.matmul import MatmulCase
from jitdnn.cli.drivers.sparse import SparseCase

DRIVERS: dict[str, type[Case]] = {
    "matmul": MatmulCase,
    "conv": ConvCase,
    "sparse": SparseCase,
    **ELEMENTWISE_CASES,
    **LAYOUT_CASES,
}
