"""Vector instructions that rearrange or choose lanes."""

# mnemonic       operands                         fields encoding                   VEX       EVEX
ROWS = """
# Within each 128-bit lane
vshufps          v{k}, v, v/m/b32, imm8            RVMI  VL.NP.0F.W0 C6             avx       avx512f
vshufpd          v{k}, v, v/m/b64, imm8            RVMI  VL.66.0F.W0/1 C6           avx       avx512f
vunpcklps        v{k}, v, v/m/b32                  RVM   VL.NP.0F.W0 14             avx       avx512f
vunpckhps        v{k}, v, v/m/b32                  RVM   VL.NP.0F.W0 15             avx       avx512f
vunpcklpd        v{k}, v, v/m/b64                  RVM   VL.66.0F.W0/1 14           avx       avx512f
vunpckhpd        v{k}, v, v/m/b64                  RVM   VL.66.0F.W0/1 15           avx       avx512f
vpunpcklbw       v{k}, v, v/m                      RVM   VL.66.0F.W0 60             avx/avx2  avx512bw
vpunpckhbw       v{k}, v, v/m                      RVM   VL.66.0F.W0 68             avx/avx2  avx512bw
vpunpcklwd       v{k}, v, v/m                      RVM   VL.66.0F.W0 61             avx/avx2  avx512bw
vpunpckhwd       v{k}, v, v/m                      RVM   VL.66.0F.W0 69             avx/avx2  avx512bw
vpunpckldq       v{k}, v, v/m/b32                  RVM   VL.66.0F.W0 62             avx/avx2  avx512f
vpunpckhdq       v{k}, v, v/m/b32                  RVM   VL.66.0F.W0 6A             avx/avx2  avx512f
vpunpcklqdq      v{k}, v, v/m/b64                  RVM   VL.66.0F.W0/1 6C           avx/avx2  avx512f
vpunpckhqdq      v{k}, v, v/m/b64                  RVM   VL.66.0F.W0/1 6D           avx/avx2  avx512f
vpshufb          v{k}, v, v/m                      RVM   VL.66.0F38.W0 00           avx/avx2  avx512bw
vpshuflw         v{k}, v/m, imm8                   RMI   VL.F2.0F.W0 70             avx/avx2  avx512bw
vpshufhw         v{k}, v/m, imm8                   RMI   VL.F3.0F.W0 70             avx/avx2  avx512bw
vpshufd          v{k}, v/m/b32, imm8               RMI   VL.66.0F.W0 70             avx/avx2  avx512f
vpermilps        v{k}, v/m/b32, imm8               RMI   VL.66.0F3A.W0 04           avx       avx512f
vpermilps        v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 0C           avx       avx512f
vpermilpd        v{k}, v/m/b64, imm8               RMI   VL.66.0F3A.W0/1 05         avx       avx512f
vpermilpd        v{k}, v, v/m/b64                  RVM   VL.66.0F38.W0/1 0D         avx       avx512f
vpalignr         v{k}, v, v/m, imm8                RVMI  VL.66.0F3A.W0 0F           avx/avx2  avx512bw
vpslldq          v, v, imm8                        VMI   VL.66.0F.W0 73 /7          avx/avx2  -
vpslldq          v, v/m, imm8                      VMI   VL.66.0F.W0 73 /7          -         avx512bw
vpsrldq          v, v, imm8                        VMI   VL.66.0F.W0 73 /3          avx/avx2  -
vpsrldq          v, v/m, imm8                      VMI   VL.66.0F.W0 73 /3          -         avx512bw

# Across the whole vector
vpermw           v{k}, v, v/m                      RVM   VL.66.0F38.W1 8D           -         avx512bw
vpermd           v{k}, v, v/m/b32                  RVM   256+.66.0F38.W0 36         avx2      avx512f
vpermps          v{k}, v, v/m/b32                  RVM   256+.66.0F38.W0 16         avx2      avx512f
vpermq           v{k}, v/m/b64, imm8               RMI   256+.66.0F3A.W1 00         avx2      avx512f
vpermq           v{k}, v, v/m/b64                  RVM   256+.66.0F38.W1 36         -         avx512f
vpermpd          v{k}, v/m/b64, imm8               RMI   256+.66.0F3A.W1 01         avx2      avx512f
vpermpd          v{k}, v, v/m/b64                  RVM   256+.66.0F38.W1 16         -         avx512f
valignd          v{k}, v, v/m/b32, imm8            RVMI  VL.66.0F3A.W0 03           -         avx512f
valignq          v{k}, v, v/m/b64, imm8            RVMI  VL.66.0F3A.W1 03           -         avx512f

# Whole 128-bit lanes
vperm2f128       ymm, ymm, ymm/m256, imm8          RVMI  256.66.0F3A.W0 06          avx       -
vperm2i128       ymm, ymm, ymm/m256, imm8          RVMI  256.66.0F3A.W0 46          avx2      -
vshuff32x4       v{k}, v, v/m/b32, imm8            RVMI  256+.66.0F3A.W0 23         -         avx512f
vshuff64x2       v{k}, v, v/m/b64, imm8            RVMI  256+.66.0F3A.W1 23         -         avx512f
vshufi32x4       v{k}, v, v/m/b32, imm8            RVMI  256+.66.0F3A.W0 43         -         avx512f
vshufi64x2       v{k}, v, v/m/b64, imm8            RVMI  256+.66.0F3A.W1 43         -         avx512f

# From two tables. The result overwrites a table (t2) or the indices (i2).
vpermt2w         v{k}, v, v/m                      RVM   VL.66.0F38.W1 7D           -         avx512bw
vpermt2d         v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 7E           -         avx512f
vpermt2q         v{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 7E           -         avx512f
vpermt2ps        v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 7F           -         avx512f
vpermt2pd        v{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 7F           -         avx512f
vpermi2w         v{k}, v, v/m                      RVM   VL.66.0F38.W1 75           -         avx512bw
vpermi2d         v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 76           -         avx512f
vpermi2q         v{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 76           -         avx512f
vpermi2ps        v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 77           -         avx512f
vpermi2pd        v{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 77           -         avx512f

# Blends: by an immediate, by the sign bits of a vector, by a mask register
vblendps         v, v, v/m, imm8                   RVMI  VL.66.0F3A.W0 0C           avx       -
vblendpd         v, v, v/m, imm8                   RVMI  VL.66.0F3A.W0 0D           avx       -
vpblendw         v, v, v/m, imm8                   RVMI  VL.66.0F3A.W0 0E           avx/avx2  -
vpblendd         v, v, v/m, imm8                   RVMI  VL.66.0F3A.W0 02           avx2      -
vblendvps        v, v, v/m, v                      RVMS  VL.66.0F3A.W0 4A           avx       -
vblendvpd        v, v, v/m, v                      RVMS  VL.66.0F3A.W0 4B           avx       -
vpblendvb        v, v, v/m, v                      RVMS  VL.66.0F3A.W0 4C           avx/avx2  -
vblendmps        v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 65           -         avx512f
vblendmpd        v{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 65           -         avx512f
vpblendmb        v{k}, v, v/m                      RVM   VL.66.0F38.W0 66           -         avx512bw
vpblendmw        v{k}, v, v/m                      RVM   VL.66.0F38.W1 66           -         avx512bw
vpblendmd        v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 64           -         avx512f
vpblendmq        v{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 64           -         avx512f
"""
