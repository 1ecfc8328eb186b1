"""A finished function: its items laid out as bytes, and the same items as a listing for GNU as."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from . import syntax
from .forms import Form
from .operands import Label, Mask, Mem, Operand
from .table import CONDITIONS

# Intel's recommended no-ops, by length.
_NOPS = [
    bytes.fromhex(nop)
    for nop in ("", "90", "6690", "0f1f00", "0f1f4000", "0f1f440000", "660f1f440000", "0f1f8000000000")
]


class Instruction(NamedTuple):
    code: bytes
    form: Form
    operands: tuple[Operand, ...]
    mask: Mask | None
    zero: bool
    rounding: str | None
    constant: Mem | None  # the rip-relative operand, whose distance is not known yet


class Jump(NamedTuple):
    condition: str | None
    target: Label


class Align(NamedTuple):
    boundary: int


class Data(NamedTuple):
    content: bytes


Item: TypeAlias = Instruction | Jump | Align | Data | Label | str  # a str is a comment


class Program:
    """Position-independent code that starts at its first byte and ends with its constants."""

    def __init__(self, name: str, items: Sequence[Item]) -> None:
        self.name = name
        self._items = items
        self._sizes: list[int] = []  # of the items that are no instructions
        self.code = self._lay_out()

    def _lay_out(self) -> bytes:
        """One pass. A forward jump is always long, so no size depends on what comes later."""
        code = bytearray()
        places: dict[Label, int] = {}
        patches: list[tuple[int, Label, int]] = []  # where, to what, and what to add
        for item in self._items:
            if isinstance(item, Instruction):
                code += item.code
                if item.constant and isinstance(item.constant.base, Label):
                    field = len(code) - item.form.immediate_bytes - 4
                    patches.append((field, item.constant.base, item.constant.displacement - len(code)))
                continue
            start = len(code)
            if isinstance(item, Label):
                places[item] = start
            elif isinstance(item, Jump):
                condition = None if item.condition is None else CONDITIONS[item.condition]
                if item.target in places and (distance := places[item.target] - start - 2) >= -128:
                    code += bytes([0xEB if condition is None else 0x70 + condition, distance & 0xFF])
                else:
                    code += bytes([0xE9] if condition is None else [0x0F, 0x80 + condition]) + bytes(4)
                    patches.append((len(code) - 4, item.target, -len(code)))
            elif isinstance(item, Align):
                code += _padding(-start % item.boundary)
            elif isinstance(item, Data):
                code += item.content
            self._sizes.append(len(code) - start)
        for field, target, addend in patches:
            code[field : field + 4] = (places[target] + addend).to_bytes(4, "little", signed=True)
        return bytes(code)

    def listing(self) -> str:
        """Commented source that GNU as turns into exactly `code`."""
        head = [*_comment(self.name), ".intel_syntax noprefix", ".text"]
        return "\n".join([*head, *self._lines(), ""])

    def _lines(self) -> Iterator[str]:
        sizes = iter(self._sizes)
        for item in self._items:
            size = 0 if isinstance(item, Instruction) else next(sizes)
            if isinstance(item, Instruction):
                yield "    " + syntax.text(item.form, item.operands, item.mask, item.zero, item.rounding)
            elif isinstance(item, Label):
                yield f"{item.name}:"
            elif isinstance(item, Jump):
                yield f"    {'' if size == 2 else '{disp32} '}j{item.condition or 'mp'} {item.target.name}"
            elif isinstance(item, Align):
                if size:
                    yield f"{_bytes(_padding(size))}  # align to {item.boundary}"
            elif isinstance(item, Data):
                yield from (_bytes(item.content[start : start + 16]) for start in range(0, size, 16))
            else:
                yield from (f"    {line}" for line in _comment(item))


def joined(programs: Sequence[Program]) -> Program:
    """One after another, for reading. Each keeps its bytes, but its labels get a prefix."""
    if len(programs) == 1:
        return programs[0]
    items: list[Item] = []
    for index, program in enumerate(programs):
        for label in program._items:
            if isinstance(label, Label):
                label.name = f"k{index}_{label.name.lstrip('.')}"
        items += Align(64), program.name, *program._items
    return Program(f"{len(programs)} kernels", items)


def _padding(size: int) -> bytes:
    whole, rest = divmod(size, len(_NOPS) - 1)
    return _NOPS[-1] * whole + _NOPS[rest]


def _bytes(content: bytes) -> str:
    return "    .byte " + ",".join(f"{byte:#04x}" for byte in content)


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in text.splitlines()]
