"""Turns a row of the instruction table into forms: one encoding at one size, and the operands it takes."""

from __future__ import annotations

from collections.abc import Iterator

from .operands import GPRS, Mask, Mem, Operand, Register, Vec

ROUNDING_MODES = {"rn": 0, "rd": 1, "ru": 2, "rz": 3}  # as EVEX and MXCSR number them

_PREFIXES = {"NP": 0, "66": 1, "F3": 2, "F2": 3}
_OPCODE_MAPS = {"0F": 1, "0F38": 2, "0F3A": 3, "MAP5": 5, "MAP6": 6}
_VECTOR_BYTES = {
    "VL": (64, 32, 16), "256+": (64, 32), "512": (64,), "256": (32,), "128": (16,),
    "L0": (16,), "L1": (32,), "LIG": (16,),
}  # fmt: skip
_LITERALS: dict[str, Register | int] = {
    "1": 1, "al": GPRS[1][0], "cl": GPRS[1][1], "eax": GPRS[4][0], "rax": GPRS[8][0],
}  # fmt: skip
_LEGACY_PREFIXES = {"66": b"\x66", "LOCK": b"\xf0"}


def _vector_kind(size: int) -> str:
    return "zmm" if size == 64 else "ymm" if size == 32 else "xmm"


class Slot:
    """What one operand of a form may be."""

    kind = ""  # of register
    only: Register | int | None = None
    memory_bytes: int | None = None  # 0 for an address of no particular size
    broadcast_bytes = 0
    index_kind = ""  # of the vector that indexes a gather or scatter
    needs_sib = False
    needs_size = False
    immediate_bytes = 0
    extended_bytes = 0  # what the CPU widens the immediate to

    def __init__(self, notation: str, size: int, evex: bool) -> None:
        self.register_count = 32 if evex else 16
        for word in notation.split("/"):
            if "imm" in word:
                self.immediate_bytes = min(size, 4) if word == "imm" else int(word.strip("sim")) // 8
                is_extended = word == "imm" or word.startswith("simm")
                self.extended_bytes = (size or 8) if is_extended else self.immediate_bytes
            elif "mem" in word:
                self.memory_bytes, self.needs_sib = 0, word == "sibmem"
            elif word[0] == "m":
                self._parse_memory(word, size)
            elif word[0] == "b":
                self.broadcast_bytes = int(word[1:]) // 8 if evex else 0
            elif word == "acc":
                self.only = GPRS[size][0]
            elif word in _LITERALS:
                self.only = _LITERALS[word]
            else:
                by_size = {"r": f"r{size * 8}", "v": _vector_kind(size), "h": _vector_kind(size // 2)}
                self.kind = by_size.get(word, word)

    def _parse_memory(self, word: str, size: int) -> None:
        word, _, index = word.partition("[")
        self.memory_bytes = {"m": size, "mh": size // 2, "mq": size // 4}.get(word) or int(word[1:]) // 8
        if index:
            self.index_kind = _vector_kind(size if index == "v]" else size // 2)

    def accepts(self, operand: Operand) -> bool:
        if self.only is not None:
            return isinstance(operand, Register | int) and operand == self.only
        if isinstance(operand, Register):
            return operand.kind == self.kind and operand.index < self.register_count
        if isinstance(operand, Mem):
            return self._accepts_memory(operand)
        return isinstance(operand, int) and self._accepts_immediate(operand)

    def _accepts_memory(self, memory: Mem) -> bool:
        if isinstance(memory.index, Vec):
            if memory.index.kind != self.index_kind or memory.index.index >= self.register_count:
                return False
        elif self.index_kind:
            return False
        if memory.broadcast:
            return self.broadcast_bytes != 0 and memory.size in (0, self.broadcast_bytes)
        if memory.size == 0:
            return self.memory_bytes is not None and not self.needs_size
        return self.memory_bytes in (0, memory.size)

    def _accepts_immediate(self, value: int) -> bool:
        if not self.immediate_bytes:
            return False
        modulus = 1 << 8 * self.extended_bytes
        limit = 1 << 8 * self.immediate_bytes - 1
        return -limit <= value < limit or modulus - limit <= value < modulus


class Form:
    """One way to encode an instruction. An attribute ending in `_at` is an operand's position, or -1."""

    def __init__(self, mnemonic: str, operands: str, fields: str, size: int, scheme: str) -> None:
        self.mnemonic, self.size = mnemonic, size
        self.vex, self.evex = scheme == "VEX", scheme == "EVEX"
        notations = [] if operands == "-" else operands.split(", ")
        self.slots = tuple(Slot(word.partition("{")[0], size, self.evex) for word in notations)
        self.reg_at, self.rm_at, self.vvvv_at = fields.find("R"), fields.find("M"), fields.find("V")
        self.opcode_at, self.is4_at = fields.find("O"), fields.find("S")
        self.immediate_bytes = 1 if "S" in fields else self.slots[-1].immediate_bytes if "I" in fields else 0
        self.memory = self.slots[self.rm_at] if "M" in fields else None
        self.maskable = self.evex and "{k}" in operands
        self.gathers_or_scatters = "[" in operands
        self.multiplies_tiles = operands.count("tmm") == 3
        self.has_byte_register = any(slot.kind == "r8" for slot in self.slots)
        self.roundings: tuple[str, ...] = ()
        self.features: frozenset[str] = frozenset()
        self.opcode = self.legacy_prefixes = b""
        self.digit = self.w = self.pp = self.opcode_map = self.length_bits = 0
        self.displacement_unit = 1  # the N of disp8*N

    def __repr__(self) -> str:
        scheme = "EVEX" if self.evex else "VEX" if self.vex else "legacy"
        return f"<{self.mnemonic} {scheme} {self.opcode.hex()}, {self.size} bytes>"

    def accepts(self, operands: tuple[Operand, ...], mask: Mask | None, rounding: str | None) -> bool:
        if len(operands) != len(self.slots) or not all(map(Slot.accepts, self.slots, operands)):
            return False
        # One bit of EVEX means rounding between registers, and broadcast from memory.
        if rounding is not None and (rounding not in self.roundings or Mem in map(type, operands)):
            return False
        if mask is None:
            return not (self.evex and self.gathers_or_scatters)
        return self.maskable


def parse_row(row: str) -> Iterator[Form]:
    mnemonic, operands, fields, encoding, *features = (cell.strip() for cell in row.split("  ") if cell)
    if not features:
        yield from _general_forms(mnemonic, operands, fields, encoding)
        return
    for scheme, feature in zip(("VEX", "EVEX"), features, strict=True):
        if feature != "-":
            yield from _vector_forms(mnemonic, operands, fields, encoding, scheme, feature)


def _general_forms(mnemonic: str, operands: str, fields: str, encoding: str) -> Iterator[Form]:
    every_size = not {"r", "m", "acc"}.isdisjoint(operands.replace("/", ", ").split(", "))
    for size in (8, 4, 2) if every_size else (0,):
        form = Form(mnemonic, operands, fields, size, "legacy")
        size_prefix = {8: ["REX.W"], 2: ["66"]}.get(size, [])
        _parse_opcode(form, size_prefix + encoding.split())
        if fields == "MI":
            # Otherwise a large immediate would quietly turn an unsized `mov [m], imm` into a narrower store.
            form.slots[0].needs_size = size != 8
        yield form


def _vector_forms(
    mnemonic: str, operands: str, fields: str, encoding: str, scheme: str, feature: str
) -> Iterator[Form]:
    prefix, *opcode = encoding.split()
    length, pp, opcode_map, w = prefix.split(".")
    for size in _VECTOR_BYTES[length]:
        if size == 64 and scheme == "VEX":
            continue
        form = Form(mnemonic, operands, fields, size, scheme)
        form.pp, form.opcode_map, form.length_bits = _PREFIXES[pp], _OPCODE_MAPS[opcode_map], size // 32
        form.w = int(w == "W1" or (w == "W0/1" and form.evex))
        form.features = frozenset([feature.split("/")[0 if size == 16 else -1]])
        if form.evex:
            form.displacement_unit = (form.memory and form.memory.memory_bytes) or 1
            if size < 64 and length not in ("L0", "LIG"):
                form.features |= {"avx512vl"}
            elif "{er}" in operands:  # the mode takes the place of the length, which must go without saying
                form.roundings = tuple(ROUNDING_MODES)
            elif "{sae}" in operands:
                form.roundings = ("sae",)
        _parse_opcode(form, opcode)
        yield form


def _parse_opcode(form: Form, words: list[str]) -> None:
    for word in words:
        if word == "REX.W":
            form.w = 1
        elif word in _LEGACY_PREFIXES and not (form.vex or form.evex):
            form.legacy_prefixes += _LEGACY_PREFIXES[word]
        elif word.startswith("/"):
            form.digit = int(word[1:])
        elif word.startswith("N="):
            form.displacement_unit = int(word[2:])
        else:
            form.opcode += bytes.fromhex(word)
