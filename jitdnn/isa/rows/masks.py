"""The mask registers of AVX-512. Instructions on them alone are encoded with VEX."""

# mnemonic       operands                         fields encoding                   VEX       EVEX
ROWS = """
# Moves
kmovb            k, k/m8                           RM    L0.66.0F.W0 90             avx512dq  -
kmovb            m8, k                             MR    L0.66.0F.W0 91             avx512dq  -
kmovb            k, r32                            RM    L0.66.0F.W0 92             avx512dq  -
kmovb            r32, k                            RM    L0.66.0F.W0 93             avx512dq  -
kmovw            k, k/m16                          RM    L0.NP.0F.W0 90             avx512f   -
kmovw            m16, k                            MR    L0.NP.0F.W0 91             avx512f   -
kmovw            k, r32                            RM    L0.NP.0F.W0 92             avx512f   -
kmovw            r32, k                            RM    L0.NP.0F.W0 93             avx512f   -
kmovd            k, k/m32                          RM    L0.66.0F.W1 90             avx512bw  -
kmovd            m32, k                            MR    L0.66.0F.W1 91             avx512bw  -
kmovd            k, r32                            RM    L0.F2.0F.W0 92             avx512bw  -
kmovd            r32, k                            RM    L0.F2.0F.W0 93             avx512bw  -
kmovq            k, k/m64                          RM    L0.NP.0F.W1 90             avx512bw  -
kmovq            m64, k                            MR    L0.NP.0F.W1 91             avx512bw  -
kmovq            k, r64                            RM    L0.F2.0F.W1 92             avx512bw  -
kmovq            r64, k                            RM    L0.F2.0F.W1 93             avx512bw  -

# Logic
kandb            k, k, k                           RVM   L1.66.0F.W0 41             avx512dq  -
kandw            k, k, k                           RVM   L1.NP.0F.W0 41             avx512f   -
kandd            k, k, k                           RVM   L1.66.0F.W1 41             avx512bw  -
kandq            k, k, k                           RVM   L1.NP.0F.W1 41             avx512bw  -
kandnb           k, k, k                           RVM   L1.66.0F.W0 42             avx512dq  -
kandnw           k, k, k                           RVM   L1.NP.0F.W0 42             avx512f   -
kandnd           k, k, k                           RVM   L1.66.0F.W1 42             avx512bw  -
kandnq           k, k, k                           RVM   L1.NP.0F.W1 42             avx512bw  -
korb             k, k, k                           RVM   L1.66.0F.W0 45             avx512dq  -
korw             k, k, k                           RVM   L1.NP.0F.W0 45             avx512f   -
kord             k, k, k                           RVM   L1.66.0F.W1 45             avx512bw  -
korq             k, k, k                           RVM   L1.NP.0F.W1 45             avx512bw  -
kxnorb           k, k, k                           RVM   L1.66.0F.W0 46             avx512dq  -
kxnorw           k, k, k                           RVM   L1.NP.0F.W0 46             avx512f   -
kxnord           k, k, k                           RVM   L1.66.0F.W1 46             avx512bw  -
kxnorq           k, k, k                           RVM   L1.NP.0F.W1 46             avx512bw  -
kxorb            k, k, k                           RVM   L1.66.0F.W0 47             avx512dq  -
kxorw            k, k, k                           RVM   L1.NP.0F.W0 47             avx512f   -
kxord            k, k, k                           RVM   L1.66.0F.W1 47             avx512bw  -
kxorq            k, k, k                           RVM   L1.NP.0F.W1 47             avx512bw  -
knotb            k, k                              RM    L0.66.0F.W0 44             avx512dq  -
knotw            k, k                              RM    L0.NP.0F.W0 44             avx512f   -
knotd            k, k                              RM    L0.66.0F.W1 44             avx512bw  -
knotq            k, k                              RM    L0.NP.0F.W1 44             avx512bw  -
kortestb         k, k                              RM    L0.66.0F.W0 98             avx512dq  -
kortestw         k, k                              RM    L0.NP.0F.W0 98             avx512f   -
kortestd         k, k                              RM    L0.66.0F.W1 98             avx512bw  -
kortestq         k, k                              RM    L0.NP.0F.W1 98             avx512bw  -

# Shifts and joins
kshiftlb         k, k, imm8                        RMI   L0.66.0F3A.W0 32           avx512dq  -
kshiftlw         k, k, imm8                        RMI   L0.66.0F3A.W1 32           avx512f   -
kshiftld         k, k, imm8                        RMI   L0.66.0F3A.W0 33           avx512bw  -
kshiftlq         k, k, imm8                        RMI   L0.66.0F3A.W1 33           avx512bw  -
kshiftrb         k, k, imm8                        RMI   L0.66.0F3A.W0 30           avx512dq  -
kshiftrw         k, k, imm8                        RMI   L0.66.0F3A.W1 30           avx512f   -
kshiftrd         k, k, imm8                        RMI   L0.66.0F3A.W0 31           avx512bw  -
kshiftrq         k, k, imm8                        RMI   L0.66.0F3A.W1 31           avx512bw  -
kunpckbw         k, k, k                           RVM   L1.66.0F.W0 4B             avx512f   -
kunpckwd         k, k, k                           RVM   L1.NP.0F.W0 4B             avx512bw  -
kunpckdq         k, k, k                           RVM   L1.NP.0F.W1 4B             avx512bw  -

# From the sign bits of a vector, and back to lanes of all ones
vpmovb2m         k, v                              RM    VL.F3.0F38.W0 29           -         avx512bw
vpmovw2m         k, v                              RM    VL.F3.0F38.W1 29           -         avx512bw
vpmovd2m         k, v                              RM    VL.F3.0F38.W0 39           -         avx512dq
vpmovq2m         k, v                              RM    VL.F3.0F38.W1 39           -         avx512dq
vpmovm2b         v, k                              RM    VL.F3.0F38.W0 28           -         avx512bw
vpmovm2w         v, k                              RM    VL.F3.0F38.W1 28           -         avx512bw
vpmovm2d         v, k                              RM    VL.F3.0F38.W0 38           -         avx512dq
vpmovm2q         v, k                              RM    VL.F3.0F38.W1 38           -         avx512dq
"""
