"""The instruction table: every form of every instruction, in a notation close to the Intel manual's.

The rows are in `rows/`, in columns at least two spaces apart. Of two that fit, the earlier is used.

    mnemonic  operands                fields  encoding        VEX  EVEX
    add       r/m, simm8              MI      83 /0
    vaddps    v{k}, v, v/m/b32{er}    RVM     VL.NP.0F.W0 58  avx  avx512f

A row stands for one form per size: operands of 64, 32 and 16 bits in the first, and in the second,
vectors of 256 and 128 bits under VEX, and of 512, 256 and 128 under EVEX.

Operands, with `/` between alternatives:
    r  acc  v  m     a general register, the accumulator, a vector register, memory: of the form's size
    h  mh  mq        a vector register of half that size (at least xmm); memory of a half, a quarter
    r32  xmm  m64    of a fixed size; `k` is a mask register and `tmm` a tile
    rax  cl  1       just that
    mem  sibmem      an address of no particular size; one that always takes a SIB byte
    m32[v]  m64[h]   one element for each lane of a vector of indices
    b32              one 32-bit element, broadcast (EVEX only)
    imm8             an immediate, signed or not
    simm8  imm       one of 8 bits, or of up to 32, whose sign the CPU extends to the form's size
    {k} {er} {sae}   takes a mask; a rounding mode; "suppress all exceptions" (EVEX only)

Fields say where each operand goes: R is ModRM.reg, M is ModRM.rm, V is vvvv, O the opcode's low bits,
I the immediate, S the top half of an immediate byte (the manual's /is4), and `-` nowhere.

A vector encoding is `length.prefix.map.W opcode`, with `/digit` where ModRM.reg extends the opcode.
The length is VL for all, 256+ for all but 128, or one number; L0, L1 and LIG fix the L bits of an
instruction that has no vector length. W0/1 is W0 under VEX and W1 under EVEX.

The last two columns name the CPU feature that each encoding needs, or `-` where there is none to be had.
`avx/avx2` is the first at 128 bits and the second at 256. EVEX below 512 bits also needs avx512vl.

EVEX multiplies an 8-bit displacement by N. The manual's tuple types (Full, Half Mem, Tuple1 Scalar...)
all make N the size of the memory operand, or of its element when broadcast, so the operands already say
it. Compress and expand, which touch an unknown number of elements, are the exception, and give `N=`.
"""

from __future__ import annotations

from .forms import Form, parse_row
from .rows import floats, general, integers, masks, moves, shuffles, tiles

CONDITIONS: dict[str, int] = general.CONDITIONS


def _rows_by_mnemonic() -> dict[str, list[str]]:
    rows: dict[str, list[str]] = {}
    for group in (general, moves, shuffles, floats, integers, masks, tiles):
        for row in group.ROWS.splitlines():
            if row and row[0] != "#":
                rows.setdefault(row.partition(" ")[0], []).append(row)
    return rows


_ROWS = _rows_by_mnemonic()
_FORMS: dict[str, tuple[Form, ...]] = {}

MNEMONICS = frozenset(_ROWS)


def forms_of(mnemonic: str) -> tuple[Form, ...]:
    """A mnemonic's forms in order of preference: VEX, being shorter, before EVEX. Parsed on first use."""
    if mnemonic not in _FORMS:
        forms = [form for row in _ROWS[mnemonic] for form in parse_row(row)]
        _FORMS.setdefault(mnemonic, tuple(sorted(forms, key=lambda form: form.evex)))
    return _FORMS[mnemonic]
