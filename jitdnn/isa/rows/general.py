"""General-purpose instructions, which every x86-64 CPU has. Columns: mnemonic, operands, fields, opcode."""

CONDITIONS = {
    "o": 0, "no": 1,
    "b": 2, "c": 2, "ae": 3, "nc": 3,
    "e": 4, "z": 4, "ne": 5, "nz": 5,
    "be": 6, "a": 7,
    "s": 8, "ns": 9,
    "p": 10, "np": 11,
    "l": 12, "ge": 13, "le": 14, "g": 15,
}  # fmt: skip

# The 8086 numbered these operations. The number is either the /digit or bits 3 to 5 of the opcode.
_ARITHMETIC = {"add": 0, "or": 1, "adc": 2, "sbb": 3, "and": 4, "sub": 5, "xor": 6, "cmp": 7}
_SHIFTS = {"rol": 0, "ror": 1, "shl": 4, "shr": 5, "sar": 7}
_UNARY = {"not": 2, "neg": 3, "mul": 4, "imul": 5, "div": 6, "idiv": 7}


def _arithmetic(name: str, digit: int) -> str:
    return f"""
{name}          r/m, r              MR    {digit * 8 + 1:02X}
{name}          r, m                RM    {digit * 8 + 3:02X}
{name}          r/m, simm8          MI    83 /{digit}
{name}          acc, imm            -I    {digit * 8 + 5:02X}
{name}          r/m, imm            MI    81 /{digit}
{name}          r8/m8, r8           MR    {digit * 8:02X}
{name}          r8, m8              RM    {digit * 8 + 2:02X}
{name}          al, imm8            -I    {digit * 8 + 4:02X}
{name}          r8/m8, imm8         MI    80 /{digit}
"""


def _locked(name: str, digit: int) -> str:
    return f"""
lock_{name}     m, r                MR    LOCK {digit * 8 + 1:02X}
lock_{name}     m, simm8            MI    LOCK 83 /{digit}
lock_{name}     m, imm              MI    LOCK 81 /{digit}
"""


def _shift(name: str, digit: int) -> str:
    return f"""
{name}          r/m, 1              M-    D1 /{digit}
{name}          r/m, imm8           MI    C1 /{digit}
{name}          r/m, cl             M-    D3 /{digit}
{name}          r8/m8, 1            M-    D0 /{digit}
{name}          r8/m8, imm8         MI    C0 /{digit}
{name}          r8/m8, cl           M-    D2 /{digit}
"""


def _unary(name: str, digit: int) -> str:
    return f"""
{name}          r/m                 M     F7 /{digit}
{name}          r8/m8               M     F6 /{digit}
"""


def _conditional(suffix: str, code: int) -> str:
    return f"""
cmov{suffix}    r, r/m              RM    0F {0x40 + code:02X}
set{suffix}     r8/m8               M     0F {0x90 + code:02X} /0
"""


_SINGLES = """
mov             r/m, r              MR    89
mov             r, m                RM    8B
mov             r32, imm32          OI    B8
mov             r16, imm16          OI    66 B8
mov             m, imm              MI    C7 /0
mov             r64, simm32         MI    REX.W C7 /0
mov             r64, imm64          OI    REX.W B8
mov             r8/m8, r8           MR    88
mov             r8, m8              RM    8A
mov             r8, imm8            OI    B0
mov             m8, imm8            MI    C6 /0
movzx           r, r8/m8            RM    0F B6
movzx           r32, r16/m16        RM    0F B7
movzx           r64, r16/m16        RM    REX.W 0F B7
movsx           r, r8/m8            RM    0F BE
movsx           r32, r16/m16        RM    0F BF
movsx           r64, r16/m16        RM    REX.W 0F BF
movsxd          r64, r32/m32        RM    REX.W 63
lea             r, mem              RM    8D
bswap           r32                 O     0F C8
bswap           r64                 O     REX.W 0F C8
cqo             -                   -     REX.W 99

# The short form of `xchg eax, eax` is the byte 90, which is nop and would not clear the top of rax.
xchg            eax, eax            MR    87
xchg            rax, rax            --    90
xchg            acc, r              -O    90
xchg            r, acc              O-    90
xchg            r/m, r              MR    87
xchg            r, m                RM    87

inc             r/m                 M     FF /0
inc             r8/m8               M     FE /0
dec             r/m                 M     FF /1
dec             r8/m8               M     FE /1
imul            r, r/m              RM    0F AF
imul            r, r/m, simm8       RMI   6B
imul            r, r/m, imm         RMI   69
test            r/m, r              MR    85
test            acc, imm            -I    A9
test            r/m, imm            MI    F7 /0
test            r8/m8, r8           MR    84
test            al, imm8            -I    A8
test            r8/m8, imm8         MI    F6 /0
bt              r/m, r              MR    0F A3
bt              r/m, imm8           MI    0F BA /4
bsf             r, r/m              RM    0F BC
bsr             r, r/m              RM    0F BD

lock_inc        m                   M     LOCK FF /0
lock_dec        m                   M     LOCK FF /1
lock_xadd       m, r                MR    LOCK 0F C1
lock_cmpxchg    m, r                MR    LOCK 0F B1
pause           -                   -     F3 90
lfence          -                   -     0F AE E8
mfence          -                   -     0F AE F0
sfence          -                   -     0F AE F8

push            r64                 O     50
push            m64                 M     FF /6
pop             r64                 O     58
pop             m64                 M     8F /0
call            r64/m64             M     FF /2
jmp             r64/m64             M     FF /4
ret             -                   -     C3
nop             -                   -     90
ud2             -                   -     0F 0B
syscall         -                   -     0F 05
cpuid           -                   -     0F A2
rdtsc           -                   -     0F 31
ldmxcsr         m32                 M     0F AE /2
stmxcsr         m32                 M     0F AE /3

# No level names a feature for xgetbv, since it runs before the level is known: test OSXSAVE first.
xgetbv          -                   -     0F 01 D0

prefetchnta     mem                 M     0F 18 /0
prefetcht0      mem                 M     0F 18 /1
prefetcht1      mem                 M     0F 18 /2
prefetcht2      mem                 M     0F 18 /3
prefetchw       mem                 M     0F 0D /1
"""

ROWS = "".join(
    [
        _SINGLES,
        *(_arithmetic(name, digit) for name, digit in _ARITHMETIC.items()),
        *(_locked(name, digit) for name, digit in _ARITHMETIC.items() if name != "cmp"),
        *(_shift(name, digit) for name, digit in _SHIFTS.items()),
        *(_unary(name, digit) for name, digit in _UNARY.items()),
        *(_conditional(suffix, code) for suffix, code in CONDITIONS.items()),
    ]
)
