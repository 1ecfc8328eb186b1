"""PyTorch networks of the kinds that people write by hand, where transformers has none."""

import torch
from torch import nn
from torch.nn import functional


def conv(inputs, outputs, taps=3, stride=1, activation=nn.SiLU):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False), nn.BatchNorm2d(outputs), activation()
    )


class Partial(nn.Module):
    """Half of the channels pass through a bottleneck, and all three parts are joined."""

    def __init__(self, inputs, outputs):
        super().__init__()
        half = outputs // 2
        self.first, self.last = conv(inputs, outputs, 1), conv(3 * half, outputs, 1)
        self.inner = nn.Sequential(conv(half, half), conv(half, half))

    def forward(self, x):
        left, right = self.first(x).chunk(2, 1)
        return self.last(torch.cat([left, right, right + self.inner(right)], 1))


class Detector(nn.Module):
    """In the manner of YOLO: a pyramid, and boxes as distributions over 16 distances."""

    def __init__(self, classes=80):
        super().__init__()
        self.stem = nn.Sequential(conv(3, 16, 3, 2), conv(16, 32, 3, 2), Partial(32, 32))
        self.stages = nn.ModuleList(
            nn.Sequential(conv(width // 2, width, 3, 2), Partial(width, width)) for width in (64, 128, 256)
        )
        self.squeeze, self.mix = conv(256, 128, 1), conv(512, 256, 1)
        self.ups = nn.ModuleList([Partial(384, 128), Partial(192, 64)])
        self.heads = nn.ModuleList(
            nn.Sequential(conv(width, 64), nn.Conv2d(64, 64 + classes, 1)) for width in (256, 128, 64)
        )
        self.distances = nn.Conv2d(16, 1, 1, bias=False)

    def forward(self, x):
        x, maps = self.stem(x), []
        for stage in self.stages:
            maps.append(x := stage(x))
        pooled = [self.squeeze(maps.pop())]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        levels = [self.mix(torch.cat(pooled, 1))]
        for up in self.ups:
            levels.append(up(torch.cat([functional.interpolate(levels[-1], scale_factor=2), maps.pop()], 1)))
        found = torch.cat([head(each).flatten(2) for head, each in zip(self.heads, levels, strict=True)], 2)
        boxes = found[:, :64].unflatten(1, (4, 16)).transpose(1, 2).softmax(1)
        near, far = self.distances(boxes).flatten(1, 2).chunk(2, 1)
        return torch.cat([(far - near) / 2, near + far, found[:, 64:].sigmoid()], 1)


class UNet(nn.Module):
    def __init__(self, widths=(16, 32, 64, 128)):
        super().__init__()

        def twice(inputs, outputs):
            return nn.Sequential(conv(inputs, outputs, 3, 1, nn.ReLU), conv(outputs, outputs, 3, 1, nn.ReLU))

        self.downs = nn.ModuleList(map(twice, (3, *widths), widths))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.merges = nn.ModuleList(twice(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skips = [self.downs[0](x)]
        for down in self.downs[1:]:
            skips.append(down(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, merge in zip(self.ups, self.merges, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


class Denoiser(nn.Module):
    """One level of a diffusion model: group norms, a time embedding, and attention over the pixels."""

    def __init__(self, width=128):
        super().__init__()
        self.stem, self.time = nn.Conv2d(4, width, 3, padding=1), nn.Linear(64, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, outputs, 3, padding=1))
            for outputs in (width, width, 4)
        )
        self.norm, self.attention = nn.GroupNorm(32, width), nn.MultiheadAttention(width, 4, batch_first=True)

    def forward(self, x, time):
        angles, x = time[:, None] * torch.exp(torch.arange(32) * -0.28), self.stem(x)
        shift = self.time(torch.cat([angles.sin(), angles.cos()], 1))[:, :, None, None]
        x = x + self.blocks[1](self.blocks[0](x) + shift)
        pixels = self.norm(x).flatten(2).transpose(1, 2)
        x = x + self.attention(pixels, pixels, pixels, need_weights=False)[0].transpose(1, 2).reshape(x.shape)
        return self.blocks[2](functional.interpolate(x, scale_factor=2))


class Stylist(nn.Module):
    """Style transfer and super-resolution: mirrored margins, instance norms and a pixel shuffle."""

    def __init__(self):
        super().__init__()

        def layer(inputs, outputs, taps=3, stride=1):
            margins = nn.ReflectionPad2d(taps // 2)
            norm = nn.InstanceNorm2d(outputs, affine=True)
            return nn.Sequential(margins, nn.Conv2d(inputs, outputs, taps, stride), norm, nn.PReLU(outputs))

        self.down = nn.Sequential(layer(3, 32, 9), layer(32, 64, 3, 2))
        self.block = nn.Sequential(layer(64, 64), layer(64, 64))
        self.up = nn.Sequential(nn.Conv2d(64, 64, 3, 1, 1), nn.PixelShuffle(2), nn.Conv2d(16, 3, 3, 1, 1))

    def forward(self, x):
        x = self.down(x)
        return self.up(x + self.block(x)).tanh()


class Shuffler(nn.Module):
    """ShuffleNet's units, and then DenseNet's."""

    def __init__(self, half=58):
        super().__init__()
        self.stem = nn.Sequential(conv(3, 24, 3, 2), nn.MaxPool2d(3, 2, 1), conv(24, 2 * half, 1, 2))
        self.units = nn.ModuleList(
            nn.Sequential(
                conv(half, half, 1, 1, nn.ReLU),
                nn.Conv2d(half, half, 3, 1, 1, groups=half),
                conv(half, half, 1, 1, nn.ReLU),
            )
            for _ in range(4)
        )
        self.dense = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(), conv(width, 128, 1), nn.Conv2d(128, 32, 3, 1, 1))
            for width in range(2 * half, 2 * half + 128, 32)
        )

    def forward(self, x):
        x = self.stem(x)
        for unit in self.units:
            left, right = x.chunk(2, 1)
            x = torch.cat([left, unit(right)], 1).unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
        features = [x]
        for layer in self.dense:
            features.append(layer(torch.cat(features, 1)))
        return functional.avg_pool2d(torch.cat(features, 1), 2).mean((2, 3))


class Tagger(nn.Module):
    def __init__(self, cell, width=256):
        super().__init__()
        self.words, self.head = nn.Embedding(5000, width), nn.Linear(2 * width, 20)
        self.layers = cell(width, width, 2, batch_first=True, bidirectional=True)

    def forward(self, tokens):
        return self.head(self.layers(self.words(tokens))[0]).log_softmax(-1)


class Recommender(nn.Module):
    """In the manner of DLRM: a table for each feature, and the products of all pairs."""

    def __init__(self, tables=8):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(5000, 32) for _ in range(tables))
        self.bottom = nn.Sequential(nn.Linear(13, 256), nn.ReLU(), nn.Linear(256, 32), nn.ReLU())
        self.pairs = torch.tril_indices(tables + 1, tables + 1, -1)
        self.top = nn.Sequential(nn.Linear(32 + self.pairs.shape[1], 256), nn.ReLU(), nn.Linear(256, 1))

    def forward(self, numbers, categories):
        dense = self.bottom(numbers)
        features = torch.stack([dense, *[each(categories[:, at]) for at, each in enumerate(self.tables)]], 1)
        products = (features @ features.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([dense, products], 1)).sigmoid()
