"""The ways to convolve. They take long to import, so a program with no convolution never does."""

from .depthwise.schedule import DEPTHWISE
from .direct.schedule import DIRECT
from .planar import PLANAR
from .pointwise import POINTWISE
from .scaling import SCALING
from .winograd.schedule import WINOGRAD

IN_ORDER = WINOGRAD, SCALING, PLANAR, DEPTHWISE, POINTWISE, DIRECT  # the first to accept a problem gets it
WITHOUT_DOT_UNIT = SCALING, PLANAR, DEPTHWISE
