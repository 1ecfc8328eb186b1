"""Moves of a number of elements that is only known at run time. `count` is at least 1."""

from .assembler import Assembler
from .operands import Gpr, Mask, Mem, Vec


def copy_elements(
    asm: Assembler,
    target: Mem,
    source: Mem,
    size: int,
    count: Gpr | Mem,
    strides: tuple[int | Mem, int | Mem],
) -> None:
    """One at a time, which is as fast as a gather or a scatter. The target's stride comes first."""
    with asm.scope():
        writer, reader, element = asm.pointer(target), asm.pointer(source), asm.gpr()
        with asm.loop(count):
            if size < 4:  # a narrow `mov` would wait for the register's old value
                asm.movzx(element.sized(4), (reader + 0).sized(size))
            else:
                asm.mov(element.sized(size), reader + 0)
            asm.mov(writer + 0, element.sized(size))
            asm.add(writer, strides[0])
            asm.add(reader, strides[1])


def pad_elements(asm: Assembler, room: Mem, source: Mem, size: int, count: Gpr) -> None:
    """Fills a register's worth of `room` with the elements, and zeros after them."""
    with asm.scope():
        register = asm.vector()
        if asm.level.evex:
            asm.emit(f"vmovdqu{8 * size}", register, source, mask=_first_lanes(asm, count), zero=True)
            asm.vmovups(room, register)
        else:
            asm.vxorps(register, register, register)
            asm.vmovups(room, register)
            copy_elements(asm, room, source, size, count, (size, size))


def store_counted(asm: Assembler, target: Mem, source: Vec, size: int, count: Gpr) -> None:
    """Stores a register's first elements."""
    with asm.scope():
        if asm.level.evex:
            asm.emit(f"vmovdqu{8 * size}", target, source, mask=_first_lanes(asm, count))
        else:
            room = asm.slot(size=source.size)
            asm.vmovups(room, source)
            copy_elements(asm, target, room, size, count, (size, size))


def _first_lanes(asm: Assembler, count: Gpr) -> Mask:
    """For fewer than 64 lanes."""
    mask = asm.mask()
    with asm.scope():
        masks = b"".join((2**lanes - 1).to_bytes(8, "little") for lanes in range(64))
        asm.kmovq(mask, asm.pointer(asm.constant(masks)) + count * 8)
    return mask
