"""Random networks, as source text that suits any batch and any length.

Every step is continuous and keeps its values near 1, so that rounding stays small.
"""

import numpy as np
from scipy.special import erf

import jitdnn as jd

_ACTIVATIONS = [
    "np.maximum({x}, 0)",
    "np.tanh({x})",
    "np.clip({x}, -1, 2)",
    "{x} / (1 + np.exp(-{x}))",
    "0.5 * {x} * (1 + erf({x} * 0.7071067811865476))",
    "{x} * 0.5 * (1 + np.tanh(0.7978845608028654 * ({x} + 0.044715 * {x} ** 3)))",
]


class Network:
    """Its values are (batch, channels, *pixels) with convolutions, and else (batch, length, channels)."""

    def __init__(self, draw):
        self.draw, self.dtype = draw, draw.choice([np.float32] * 4 + [np.float64])
        self.rank, self.is_transposed = draw.choice([0, 0, 1, 1, 2, 2]), draw.chance(0.3)
        self.names, self.lines, self.widths = {"np": np, "jd": jd, "erf": erf}, [], {"x0": self.width()}
        self.peers, self.sides = (
            ["x0"],
            [draw.size(12 if draw.is_emulated else 40) for _ in range(self.rank or 1)],
        )
        own = [self.conv, self.conv, self.conv, self.padded_conv, self.upward, self.pool, self.resize]
        own = own if self.rank else [self.dense, self.dense, self.gated, self.attention, self.attention]
        shared = [
            self.affine,
            self.affine,
            self.activation,
            self.activation,
            self.join,
            self.rearrange,
            self.norm,
        ]
        for _ in range(draw.randint(2, 4 if draw.is_emulated else 9)):
            x = self.peers[-1] if draw.chance(0.85) else draw.choice(self.peers)
            draw.choice(own + shared)(x, self.widths[x])
        self.outputs = dict.fromkeys([self.peers[-1], *draw.choices(list(self.widths), k=draw.chance(0.3))])

    def source(self):
        body = [*self.lines, f"return [{', '.join(f'{name} * 1' for name in self.outputs)}]"]
        return "def program(x0, isa=None):\n" + "".join(f"    {line}\n" for line in body)

    def draw_shape(self):
        """Each size of an image costs new kernels, so those change less often."""
        draw, batch, width = self.draw, self.draw.choice([1, 1, 2, 3]), self.widths["x0"]
        if self.rank < 2 or draw.chance(0.2):
            self.sides = [draw.randint(side // 2 + 1, min(side + side // 2 + 1, 70)) for side in self.sides]
        return (batch, width, *self.sides) if self.rank else (batch, *self.sides, width)

    # The parts of a line

    def width(self):
        return self.draw.choice([self.draw.size(12 if self.draw.is_emulated else 48), 8, 16])

    def weights(self, *shape, terms=1):
        name = f"c{len(self.names)}"
        self.names[name] = (self.draw.numbers.standard_normal(shape) / terms**0.5).astype(self.dtype)
        return name

    def per_channel(self, width):
        return self.weights(width, *[1] * self.rank)

    def add(self, expression, width, keeps_pixels=True):
        self.widths[name := f"v{len(self.lines)}"] = width
        self.lines.append(f"{name} = {expression}")
        self.peers = [*self.peers, name] if keeps_pixels else [name]
        return name

    @property
    def axis(self):
        return 1 if self.rank else -1

    # Layers

    def activation(self, x, width):
        self.add(self.draw.choice(_ACTIVATIONS).format(x=x), width)

    def affine(self, x, width):
        a, b, c = (self.per_channel(width) for _ in range(3))
        forms = [f"{x} + {a}", f"{x} * {a} + {b}", f"({x} - {a}) / (abs({b}) + 1) * {c}", f"{a} - {x} * 0.5"]
        self.add(self.draw.choice(forms), width)

    def join(self, x, width):
        other = self.widths[y := self.draw.choice(self.peers)]
        if other == width and self.draw.chance(0.7):
            self.add(self.draw.choice([f"{x} + {y}", f"{x} * np.tanh({y})", f"np.maximum({x}, {y})"]), width)
        else:
            self.add(f"np.concatenate([{x}, {y}], {self.axis})", width + other)

    def rearrange(self, x, width):
        channels, cut = ":, " if self.rank else "..., ", self.draw.randrange(width)
        halves = f"{x}.shape[0], 2, -1, *{x}.shape[2:]" if self.rank else f"*{x}.shape[:2], 2, -1"
        shuffled = f"{x}.reshape({halves}).swapaxes({'1, 2' if self.rank else '2, 3'}).reshape({x}.shape)"
        forms = [
            (f"{x}[{channels}{cut}:]", width - cut),
            (f"np.flip({x}, {self.draw.choice([0, 1, 2])})", width),
            (f"{x} * np.tanh({x}.mean({self.draw.choice([0, 1, 2, (1, 2)])}, keepdims=True))", width),
            (f"{x}.copy()" if width % 2 else shuffled, width),
        ]
        name = self.add(*self.draw.choice(forms))
        if self.lines[-1].endswith("copy()"):
            self.lines.append(f"{name}[{channels}{cut}:] *= 0.5")

    def norm(self, x, width):
        along = f"{self.axis}, keepdims=True"
        forms = [
            f"({x} - {x}.mean({along})) / np.sqrt({x}.var({along}) + 0.1) * {self.per_channel(width)}",
            f"{x} / np.sqrt(({x} * {x}).mean({along}) + 0.1)",
            f"(e := np.exp({x} - {x}.max({along}))) / e.sum({along})",
            f"jd.softmax({x}, {self.axis}, isa=isa)",
            f"jd.layer_norm({x}, eps=0.1, isa=isa)",
        ]
        self.add(self.draw.choice(forms), width)

    def _filter(self, width):
        """Its shape, and the groups."""
        draw, taps = self.draw, self.draw.choice([1, 1, 3, 3, 3, 5])
        groups = draw.choice([1, 1, 1, width, 2 - width % 2])
        outputs = width if groups > 2 or draw.chance(0.4) else groups * self.width()
        return (outputs, width // groups, *[taps] * self.rank), groups

    def conv(self, x, width):
        (shape, groups), stride, gap = self._filter(width), *self.draw.choices([1, 1, 1, 2], k=2)
        w, bias = (
            self.weights(*shape, terms=np.prod(shape[1:])),
            self.draw.choice([None, self.weights(shape[0])]),
        )
        options = (
            f"stride={stride}, padding={shape[-1] // 2 * gap}, dilation={gap}, groups={groups}, bias={bias}"
        )
        self.add(f"jd.conv({x}, {w}, {options}, isa=isa)", shape[0], stride == 1)

    def padded_conv(self, x, width):
        (shape, groups), mode = self._filter(width), self.draw.choice(["constant", "constant", "edge"])
        w, before = self.weights(*shape, terms=np.prod(shape[1:])), self.draw.randrange(shape[-1])
        widths = [(0, 0)] * 2 + [(before, shape[-1] - 1 - before)] * self.rank
        self.add(f"jd.conv(np.pad({x}, {widths}, {mode!r}), {w}, groups={groups}, isa=isa)", shape[0])

    def upward(self, x, width):
        outputs, taps = self.width(), self.draw.choice([2, 3, 4])
        w = self.weights(width, outputs, *[taps] * self.rank, terms=width)
        stride = self.draw.choice([1, 2]) if "stride=2" in "".join(self.lines[-2:]) or self.rank == 1 else 1
        self.add(
            f"jd.conv_transpose({x}, {w}, stride={stride}, padding={taps // 4}, isa=isa)", outputs, False
        )

    def pool(self, x, width):
        name, stride = self.draw.choice(["max", "avg"]), self.draw.choice([1, 2])
        self.add(f"jd.{name}_pool({x}, 3, stride={stride}, padding=1, isa=isa)", width, stride == 1)

    def resize(self, x, width):
        mode, size = self.draw.choice(["nearest", "linear"]), self.draw.size(20)
        self.add(f"jd.resize({x}, {size}, mode={mode!r}, isa=isa)", width, False)

    def _projection(self, x, width, outputs):
        transposed = f"{self.weights(outputs, width, terms=width)}.T"
        product = f"{x} @ {self.draw.choice([self.weights(width, outputs, terms=width), transposed])}"
        return f"({product} + {self.weights(outputs)})" if self.draw.chance(0.5) else f"({product})"

    def dense(self, x, width):
        self.add(self._projection(x, width, outputs := self.draw.choice([width, self.width()])), outputs)

    def gated(self, x, width):
        outputs = self.width()
        gate, value = (self._projection(x, width, outputs) for _ in range(2))
        self.add(f"np.tanh({gate}) * {value}", outputs)

    def attention(self, x, width):
        draw, heads, size = self.draw, self.draw.choice([1, 2, 3]), self.draw.choice([3, 8, 16])
        for name in "qkv":
            projected = self._projection(x, width, heads * size)
            self.lines.append(f"{name} = {projected}.reshape(*{x}.shape[:2], {heads}, -1).swapaxes(1, 2)")
        places = f"np.arange({x}.shape[1], like={x})"
        scores = draw.choice([f"q @ k.swapaxes(2, 3) / {size}", "np.einsum('bhid,bhjd->bhij', q * 0.125, k)"])
        masks = [
            "{}",
            f"np.where({places}[:, None] >= {places}, {{}}, -np.inf)",
            f"{{}} + {x}[:, None, None, :, 0]",
        ]
        self.lines.append(f"s = {draw.choice(masks).format(scores)}")
        forms = [
            "jd.softmax(s, isa=isa) @ v",
            "(e := np.exp(s - s.max(-1, keepdims=True))) / e.sum(-1, keepdims=True) @ v",
            *[f"jd.attention(q, k, v, causal={draw.chance(0.5)}, isa=isa)"] * (self.dtype is np.float32),
        ]
        self.add(f"({draw.choice(forms)}).swapaxes(1, 2).reshape(*{x}.shape[:2], -1)", heads * size)
