"""Typed loads and stores: any element type and stride in memory, lanes at least as wide in registers.

Every narrowing rounds once, to nearest even, and keeps subnormals and NaN. Integers saturate,
and NaN becomes 0.
"""

from collections.abc import Iterator

from .access import SUFFIX, Count, broadcast, displaced, load_elements, most, store_elements
from .assembler import Assembler
from .levels import Level
from .operands import Mem, Number, Vec
from .types import BF16, F16, F32, F64, S8, S16, S32, S64, U8, Type
from .vector import Vectors

_LARGEST_F32_BELOW_2_31 = 2147483520.0
_QUIET_BOTH_NANS = 0x22  # vfixupimm's table: any other class leaves the target as it is
_HIGH_HALVES = b"".join((2 * lane + 1).to_bytes(2, "little") for lane in range(32))
_TWO_TO_52, _TWO_TO_84 = 0x433 << 52, 0x453 << 52  # as float64
_SUBNORMAL_CLASS = 0x20  # of vfpclassps


def load(vec: Vectors, target: Vec, source: Mem, stored: Type, count: int | Count, stride: Number) -> None:
    """Loads `count` elements, no wider than a lane, into lanes.

    The other lanes are zero, unless the stride is 0: then all of them hold the one element.
    """
    raw = target.sized(vec.lanes * stored.size)
    if stride == 0:
        broadcast(vec.asm, raw, source, stored.size)
    elif stored is not vec.type and count == vec.lanes and stride == stored.size:
        widen(vec, target, source, stored)
        return
    else:
        load_elements(vec.asm, target, source, stored.size, count, stride)
    widen(vec, target, raw, stored)


def operand(vec: Vectors, source: Mem, stored: Type, count: int | Count, stride: Number) -> Vec | Mem:
    """What `load` would give, left in memory if an instruction can read it from there."""
    if stored is vec.type:
        if count == vec.lanes and stride == stored.size:
            return source
        if stride == 0 and vec.broadcasts:
            return source.to_all_lanes()
    register = vec.new()
    load(vec, register, source, stored, count, stride)
    return register


def store(vec: Vectors, target: Mem, value: Vec, stored: Type, count: int | Count, stride: Number) -> None:
    """Stores the first `count` lanes as elements of any type. The register's contents are lost."""
    if vec.type is not F64 and (stored is F64 or (vec.type is S32 and stored is BF16)):
        _store_through_float64(vec, target, value, stored, count, stride)
    elif vec.type is F32 and stored is F16 and count == vec.lanes and stride == 2:
        vec.asm.vcvtps2ph(target, value, 0)
    else:
        store_elements(vec.asm, target, narrow(vec, value, stored), stored.size, count, stride)


def store_flushed(vec: Vectors, target: Mem, value: Vec, count: int | Count, stride: Number) -> None:
    """As bfloat16, in one instruction of AVX512_BF16, which takes a subnormal for zero."""
    vec.asm.vcvtneps2bf16(words := value.sized(vec.bytes // 2), value)
    store_elements(vec.asm, target, words, BF16.size, count, stride)


def _lanes_between(stored: Type, wanted: Type) -> Type:
    """int32 would round twice on its way through float32 to bfloat16."""
    if wanted is S64 or wanted.part:
        return wanted
    return F64 if F64 in (stored, wanted) or (stored, wanted) == (S32, BF16) else F32


def most_packed(level: Level, stored: Type, wanted: Type) -> int:
    """The elements that `load_packed` can take at once."""
    if stored is wanted or wanted is S16:
        return level.vector_bytes // wanted.size
    lane = _lanes_between(stored, wanted).size
    return level.vector_bytes // (wanted.size if 2 * wanted.size == lane else lane)


def leaves_copies(level: Level, wanted: Type, stored: Type) -> bool:
    """Whether `load_packed` may leave anything but zeros after the elements, as AVX2's packs do."""
    return stored is not wanted and not level.evex


def load_packed(
    asm: Assembler,
    target: Vec,
    wanted: Type,
    source: Mem,
    stored: Type,
    count: int | Count,
    stride: Number,
    flips: bool = False,
) -> None:
    """Loads `count` elements as `wanted` ones, side by side.

    If it `flips` their top bits, bytes move by 128 into the range of the other sign, and do not saturate.
    """
    if flips or stored is wanted or wanted is S16:
        load_elements(asm, target, source, stored.size, count, stride)
        if flips:
            Vectors(asm, S32).bitwise("xor", target, target, asm.constant(b"\x80" * target.size))
        elif stored is not wanted:
            asm.emit("vpmovsxbw" if stored is S8 else "vpmovzxbw", target, target.sized(target.size // 2))
        return
    vec = Vectors(asm, _lanes_between(stored, wanted))
    whole = target.sized(vec.bytes)
    with asm.scope():
        for is_second, at, present in _by_register(vec, source, count, stride):
            part = vec.new() if is_second else whole
            if stride == stored.size and present == vec.lanes:
                load(vec, part, at, stored, vec.lanes, stride)
            else:
                load_elements(asm, part, at, stored.size, present, stride)
                widen(vec, part, part.sized(vec.lanes * stored.size), stored)
            packed = narrow(vec, part, wanted)
            if is_second:
                asm.emit("vinsertf64x4" if vec.evex else "vinsertf128", whole, whole, packed, 1)


def _by_register(
    vec: Vectors, first: Mem, count: int | Count, stride: Number
) -> Iterator[tuple[bool, Mem, int | Count]]:
    """Splits the elements of up to two registers: whether it is the second, its address, and its count."""
    asm, lanes = vec.asm, vec.lanes
    if most(count) <= lanes:
        yield False, first, count
        return
    yield False, first, lanes if isinstance(count, int) else Count(asm, count.value, lanes)
    with asm.scope() if isinstance(count, int) else asm.when(count.value, "g", lanes):
        if isinstance(count, Count):
            asm.sub(left := asm.slot(count.value), lanes)
        rest = count - lanes if isinstance(count, int) else Count(asm, left, count.most - lanes)
        yield True, displaced(asm, first, lanes * stride), rest


def resize(asm: Assembler, value: Vec, source: Type, size: int) -> None:
    """Changes the width of integer lanes, extending them as their type says or dropping their high bits."""
    own = source.size
    while own < size:
        wider = min(4 * own, size)
        mnemonic = f"vpmov{'s' if source.signed else 'z'}x{SUFFIX[own]}{SUFFIX[wider]}"
        asm.emit(mnemonic, value, value.sized(value.size * own // wider))
        own = wider
    while own > size:
        half = own // 2
        if asm.level.evex:
            asm.emit(f"vpmov{SUFFIX[own]}{SUFFIX[half]}", value.sized(32), value)
        else:
            low_halves = bytes(byte for byte in range(16) if byte % own < half)
            asm.vpshufb(value, value, asm.constant(low_halves * 4))
            asm.vpermq(value, value, 0b1000)
        own = half


def widen(vec: Vectors, target: Vec, raw: Vec | Mem, stored: Type) -> None:
    """Spreads packed elements over the lanes, exactly (but for long integers to floats, which round)."""
    if stored is vec.type:
        return
    asm, dwords = vec.asm, target.sized(vec.lanes * 4)
    extend = f"vpmov{'s' if stored.signed else 'z'}x{SUFFIX[stored.size]}"
    if vec.type.part:
        _to_complex(vec, target, raw, stored)
        return
    if stored is S64:
        _from_int64(vec, target, raw)
        return
    if vec.type is S16 or (vec.type is S64 and stored.size > 1):
        asm.emit(extend + SUFFIX[vec.type.size], target, raw)
        return
    if stored is F16:
        asm.vcvtph2ps(dwords, raw)
    elif stored is BF16:
        asm.vpmovzxwd(dwords, raw)
        asm.vpslld(dwords, dwords, 16)
    elif stored.size < 4:
        asm.emit(f"{extend}d", dwords, raw)
    source = raw if stored.size == 4 else dwords
    if vec.type is F64:
        asm.emit("vcvtdq2pd" if stored.integer else "vcvtps2pd", target, source)
    elif vec.type is F32 and stored.integer:
        asm.vcvtdq2ps(target, source)
    elif vec.type is S64:
        asm.vpmovsxdq(target, source)


def _to_complex(vec: Vectors, target: Vec, raw: Vec | Mem, stored: Type) -> None:
    asm, parts = vec.asm, vec.parts
    if stored.part:
        widen(parts, target, raw, stored.part)
        return
    if isinstance(raw, Mem):  # which holds half as many as there are parts
        load_elements(asm, target, raw, stored.size, vec.lanes, stored.size)
    widen(parts, target, target.sized(parts.lanes * stored.size), stored)
    if parts.type is F32:
        asm.vpmovzxdq(target, target.sized(vec.bytes // 2))
    elif vec.evex:
        asm.vexpandpd(target, target, mask=asm.lane_mask(0x55), zero=True)
    else:
        asm.vpermpd(target, target, 0b01_01_00_00)
        vec.bitwise("and", target, target, vec.bits(2**64 - 1))


def _from_int64(vec: Vectors, target: Vec, raw: Vec | Mem) -> None:
    """To float64. AVX2 makes each half the fraction of a power of two, which it then takes away."""
    if vec.evex:
        vec.asm.vcvtqq2pd(target, raw)
        return
    with vec.asm.scope():
        vec.move(target, raw if isinstance(raw, Mem) else raw.sized(vec.bytes))
        vec.shift_right(high := vec.new(), target, 32)
        vec.bitwise("xor", high, high, vec.bits(_TWO_TO_84 | 1 << 31))
        vec.sub(high, high, 2.0**84 + 2.0**63 + 2.0**52)
        vec.asm.vpblendd(target, target, vec.bits(_TWO_TO_52), 0b1010_1010)
        vec.add(target, target, high)


def narrow(vec: Vectors, value: Vec, stored: Type) -> Vec:
    """Packs the lanes, as elements no wider than a lane, at the bottom of the same register."""
    if stored is vec.type:
        return value
    asm, dwords, packed = vec.asm, value.sized(vec.lanes * 4), value.sized(vec.lanes * stored.size)
    if stored.part:
        asm.vcvtpd2ps(packed, value)
    elif stored is S32:
        _to_int32(vec, value)
    elif stored.integer:
        _to_bytes(vec, value, stored)
    elif vec.type is F64:
        if stored is not F32:
            _round_to_odd(vec, value)
        asm.vcvtpd2ps(dwords, value)
    elif vec.type is S32:  # exact wherever the result is finite in float16
        asm.vcvtdq2ps(value, value)
    if stored is F16:
        asm.vcvtps2ph(packed, dwords, 0)
    elif stored is BF16:
        _to_bfloat16(vec.of(F32), value, dwords)
    return packed


def _store_through_float64(
    vec: Vectors, target: Mem, value: Vec, stored: Type, count: int | Count, stride: Number
) -> None:
    """float64 holds any 32-bit lane exactly, but only half as many."""
    wide, half = vec.of(F64), value.sized(vec.bytes // 2)
    with vec.asm.scope():
        part = wide.new()
        for is_second, at, present in _by_register(wide, target, count, stride):
            if is_second:
                vec.asm.emit("vextractf64x4" if vec.evex else "vextractf128", half, value, 1)
            widen(wide, part, half, vec.type)
            store(wide, at, part, stored, present, stride)


def _round_to_odd(vec: Vectors, value: Vec) -> None:
    """Cuts float64 to 12 fraction bits, setting the last if any were lost.

    That passes through float32 unchanged, even where bfloat16 is subnormal, and then rounds to
    either half type as the original would have.
    """
    lost = (1 << 40) - 1
    with vec.asm.scope():
        sticky = vec.new()
        vec.bitwise("and", sticky, value, vec.bits(lost))
        vec.add_bits(sticky, sticky, vec.bits(lost))
        vec.bitwise("or", value, value, sticky)
        vec.bitwise("and", value, value, vec.bits(2**64 - 1 - lost))


def _to_bfloat16(vec: Vectors, value: Vec, dwords: Vec) -> None:
    """`dwords` is the part of `value` that is in use."""
    asm, words = vec.asm, dwords.sized(dwords.size // 2)
    with asm.scope():
        if "avx512_bf16" in asm.level.features:
            # The instruction flushes subnormals. Under an exponent of 1, their fractions round just the same.
            subnormal = asm.mask()
            asm.vfpclassps(subnormal, dwords, _SUBNORMAL_CLASS)
            asm.vpord(dwords, dwords, vec.bits(0x0080_0000), mask=subnormal)
            asm.vcvtneps2bf16(words, dwords)
            asm.vpsubw(words, words, asm.constant(b"\x80\x00" * 16), mask=subnormal)
            return
        rounded = vec.new()
        if vec.evex:
            asm.vptestmd(is_odd := asm.mask(), value, vec.bits(1 << 16))
            vec.add_bits(rounded, value, vec.bits(0x7FFF))
            asm.vpaddd(rounded, rounded, vec.bits(1), mask=is_odd)  # a tie goes to the even neighbour
            asm.vfixupimmps(rounded, value, vec.bits(_QUIET_BOTH_NANS), 0)
            asm.vmovups(value, asm.constant(_HIGH_HALVES))
            asm.vpermw(value, value, rounded, mask=asm.lane_mask(2 ** (words.size // 2) - 1), zero=True)
            return
        vec.shift_right(rounded, value, 16)
        vec.bitwise("and", rounded, rounded, vec.bits(1))
        vec.add_bits(rounded, rounded, vec.bits(0x7FFF))
        vec.add_bits(rounded, rounded, value)
        is_nan = vec.is_nan(value)
        vec.bitwise("or", value, value, vec.bits(0x0040_0000))
        vec.select(value, is_nan, value, rounded)
    vec.shift_right(value, value, 16)
    _pack_dwords(asm, "vpackusdw", dwords)


def _zero_nans(vec: Vectors, value: Vec) -> None:
    with vec.asm.scope():
        vec.keep(value, vec.compare(value, "==", value), value)


def _round(vec: Vectors, value: Vec) -> None:
    """To int32 lanes. A NaN, or anything out of range, becomes the least int32."""
    vec.asm.emit("vcvtpd2dq" if vec.type is F64 else "vcvtps2dq", value.sized(vec.lanes * 4), value)


def _to_int32(vec: Vectors, value: Vec) -> None:
    _zero_nans(vec, value)
    if vec.type is F64:
        vec.min(value, value, 2**31 - 1)
        _round(vec, value)
        return
    with vec.asm.scope():
        too_large = vec.compare(value, ">", _LARGEST_F32_BELOW_2_31)
        _round(vec, value)
        vec.select(value, too_large, vec.bits(2**31 - 1), value)


def _to_bytes(vec: Vectors, value: Vec, stored: Type) -> None:
    """The packing saturates, so floats need a bound only where `_round` would overflow upwards."""
    asm, dwords, low = vec.asm, value.sized(vec.lanes * 4), value.sized(16)
    if vec.type is not S32:
        if stored is S8:
            _zero_nans(vec, value)
        vec.at_most(value, 255)
        _round(vec, value)
    if not vec.evex:
        _pack_dwords(asm, "vpackssdw", dwords)
        asm.emit("vpackuswb" if stored is U8 else "vpacksswb", low, low, low)
    elif stored is S8:
        asm.vpmovsdb(low, dwords)
    else:
        vec.of(S32).max(dwords, dwords, 0)
        asm.vpmovusdb(low, dwords)


def _pack_dwords(asm: Assembler, pack: str, dwords: Vec) -> None:
    asm.emit(pack, dwords, dwords, dwords)
    if dwords.size == 32:  # the packs work within each 16-byte half
        asm.vpermq(dwords, dwords, 0b1000)
