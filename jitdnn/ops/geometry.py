"""A convolution's strides, dilations and padding, and the shapes that follow."""

from dataclasses import dataclass

from .op import Shape

Pairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Geometry:
    """All that does not depend on the image."""

    weights: Shape
    stride: Shape
    dilation: Shape
    padding: Pairs | None  # None for "same"
    groups: int
    channels_last: bool
    algorithm: str

    @property
    def spans(self) -> Shape:
        """The inputs that the filter covers."""
        return tuple((taps - 1) * gap + 1 for taps, gap in zip(self.weights[2:], self.dilation, strict=True))

    def channels_first(self, values: Shape) -> Shape:
        """An image's shape, strides or axes in the order (N, C, *spatial)."""
        return (values[0], values[-1], *values[1:-1]) if self.channels_last else values

    def arranged(self, batch: int, channels: int, spatial: Shape) -> Shape:
        return (batch, *spatial, channels) if self.channels_last else (batch, channels, *spatial)

    def by_channel(self, channels: int) -> Shape:
        """The shape in which a value for each channel broadcasts against an image."""
        return self.arranged(1, channels, (1,) * len(self.stride))

    def pairs(self, spatial: Shape) -> Pairs:
        """The padding. "same" gives ceil(inputs / stride) outputs, and puts an odd pixel at the end."""
        if self.padding is not None:
            return self.padding
        totals = (
            max(0, span - 1 - (length - 1) % step)
            for length, span, step in zip(spatial, self.spans, self.stride, strict=True)
        )
        return tuple((total // 2, total - total // 2) for total in totals)

    @property
    def channels(self) -> tuple[int, int]:
        """In and out."""
        return self.weights[1] * self.groups, self.weights[0]

    def result(self, image: Shape) -> Shape:
        """The result's shape, if x has this one."""
        inputs, outputs = self.channels
        order = "(N, *spatial, C)" if self.channels_last else "(N, C, *spatial)"
        if len(image) != len(self.weights):
            raise ValueError(
                f"x must be {order}, with as many axes as w of shape {self.weights}, not {image}"
            )
        batch, channels, *spatial = self.channels_first(image)
        if channels != inputs:
            raise ValueError(
                f"x of shape {image} has {channels} channels as {order}, "
                f"but w of shape {self.weights} with groups={self.groups} takes {inputs}"
            )
        return self.arranged(batch, outputs, self._lengths(image, tuple(spatial)))

    def _lengths(self, image: Shape, spatial: Shape) -> Shape:
        padded = tuple(size + sum(pair) for size, pair in zip(spatial, self.pairs(spatial), strict=True))
        room = [size - span for size, span in zip(padded, self.spans, strict=True)]
        if any(spare < 0 and size for spare, size in zip(room, spatial, strict=True)):
            raise ValueError(
                f"the filter of w, of shape {self.weights}, covers {self.spans} pixels with its dilation, "
                f"but x of shape {image} has only {padded} with its padding"
            )
        return tuple(max(0, spare // step + 1) for spare, step in zip(room, self.stride, strict=True))


@dataclass(frozen=True)
class TransposedGeometry(Geometry):
    """That of the convolution whose gradient it is. So its padding is cut from the result."""

    output_padding: Shape

    @property
    def channels(self) -> tuple[int, int]:
        return self.weights[0], self.weights[1] * self.groups

    def pairs(self, spatial: Shape) -> Pairs:
        """ "same" gives inputs * stride outputs, which may take more than the filter reaches."""
        if self.padding is not None:
            return self.padding
        totals = (span - step for span, step in zip(self.spans, self.stride, strict=True))
        return tuple((max(0, total // 2), total - max(0, total // 2)) for total in totals)

    def _lengths(self, image: Shape, spatial: Shape) -> Shape:
        axes = zip(spatial, self.stride, self.spans, self.pairs(spatial), self.output_padding, strict=True)
        lengths = tuple(
            size and (size - 1) * step + span - sum(pair) + more for size, step, span, pair, more in axes
        )
        if any(size and length < 1 for size, length in zip(spatial, lengths, strict=True)):
            raise ValueError(
                f"padding {self.padding} leaves nothing of the result for x of shape {image} "
                f"and w of shape {self.weights}: its sides would be {lengths}"
            )
        return lengths
