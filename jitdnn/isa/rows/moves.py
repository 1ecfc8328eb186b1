"""Vector loads, stores, broadcasts, inserts, extracts, gathers and scatters."""

# mnemonic       operands                         fields encoding                   VEX       EVEX
ROWS = """
# Whole vectors
vmovups          v{k}, v/m                         RM    VL.NP.0F.W0 10             avx       avx512f
vmovups          m{k}, v                           MR    VL.NP.0F.W0 11             avx       avx512f
vmovupd          v{k}, v/m                         RM    VL.66.0F.W0/1 10           avx       avx512f
vmovupd          m{k}, v                           MR    VL.66.0F.W0/1 11           avx       avx512f
vmovaps          v{k}, v/m                         RM    VL.NP.0F.W0 28             avx       avx512f
vmovaps          m{k}, v                           MR    VL.NP.0F.W0 29             avx       avx512f
vmovapd          v{k}, v/m                         RM    VL.66.0F.W0/1 28           avx       avx512f
vmovapd          m{k}, v                           MR    VL.66.0F.W0/1 29           avx       avx512f
vmovdqu          v, v/m                            RM    VL.F3.0F.W0 6F             avx       -
vmovdqu          m, v                              MR    VL.F3.0F.W0 7F             avx       -
vmovdqa          v, v/m                            RM    VL.66.0F.W0 6F             avx       -
vmovdqa          m, v                              MR    VL.66.0F.W0 7F             avx       -
vmovdqu8         v{k}, v/m                         RM    VL.F2.0F.W0 6F             -         avx512bw
vmovdqu8         m{k}, v                           MR    VL.F2.0F.W0 7F             -         avx512bw
vmovdqu16        v{k}, v/m                         RM    VL.F2.0F.W1 6F             -         avx512bw
vmovdqu16        m{k}, v                           MR    VL.F2.0F.W1 7F             -         avx512bw
vmovdqu32        v{k}, v/m                         RM    VL.F3.0F.W0 6F             -         avx512f
vmovdqu32        m{k}, v                           MR    VL.F3.0F.W0 7F             -         avx512f
vmovdqu64        v{k}, v/m                         RM    VL.F3.0F.W1 6F             -         avx512f
vmovdqu64        m{k}, v                           MR    VL.F3.0F.W1 7F             -         avx512f
vmovdqa32        v{k}, v/m                         RM    VL.66.0F.W0 6F             -         avx512f
vmovdqa32        m{k}, v                           MR    VL.66.0F.W0 7F             -         avx512f
vmovdqa64        v{k}, v/m                         RM    VL.66.0F.W1 6F             -         avx512f
vmovdqa64        m{k}, v                           MR    VL.66.0F.W1 7F             -         avx512f
vmovntps         m, v                              MR    VL.NP.0F.W0 2B             avx       avx512f
vmovntpd         m, v                              MR    VL.66.0F.W0/1 2B           avx       avx512f
vmovntdq         m, v                              MR    VL.66.0F.W0 E7             avx       avx512f

# Lanes chosen by the sign bits of a vector, or packed together under a mask
vmaskmovps       v, v, m                           RVM   VL.66.0F38.W0 2C           avx       -
vmaskmovps       m, v, v                           MVR   VL.66.0F38.W0 2E           avx       -
vmaskmovpd       v, v, m                           RVM   VL.66.0F38.W0 2D           avx       -
vmaskmovpd       m, v, v                           MVR   VL.66.0F38.W0 2F           avx       -
vpmaskmovd       v, v, m                           RVM   VL.66.0F38.W0 8C           avx2      -
vpmaskmovd       m, v, v                           MVR   VL.66.0F38.W0 8E           avx2      -
vpmaskmovq       v, v, m                           RVM   VL.66.0F38.W1 8C           avx2      -
vpmaskmovq       m, v, v                           MVR   VL.66.0F38.W1 8E           avx2      -
vcompressps      v/m{k}, v                         MR    VL.66.0F38.W0 8A N=4       -         avx512f
vcompresspd      v/m{k}, v                         MR    VL.66.0F38.W1 8A N=8       -         avx512f
vexpandps        v{k}, v/m                         RM    VL.66.0F38.W0 88 N=4       -         avx512f
vexpandpd        v{k}, v/m                         RM    VL.66.0F38.W1 88 N=8       -         avx512f

# The low element, or half of an xmm register
vmovss           xmm{k}, m32                       RM    LIG.F3.0F.W0 10            avx       avx512f
vmovss           m32{k}, xmm                       MR    LIG.F3.0F.W0 11            avx       avx512f
vmovss           xmm{k}, xmm, xmm                  RVM   LIG.F3.0F.W0 10            avx       avx512f
vmovsd           xmm{k}, m64                       RM    LIG.F2.0F.W0/1 10          avx       avx512f
vmovsd           m64{k}, xmm                       MR    LIG.F2.0F.W0/1 11          avx       avx512f
vmovsd           xmm{k}, xmm, xmm                  RVM   LIG.F2.0F.W0/1 10          avx       avx512f
vmovw            xmm, r32/m16                      RM    L0.66.MAP5.W0 6E           -         avx512_fp16
vmovw            r32/m16, xmm                      MR    L0.66.MAP5.W0 7E           -         avx512_fp16
vmovd            xmm, r32/m32                      RM    L0.66.0F.W0 6E             avx       avx512f
vmovd            r32/m32, xmm                      MR    L0.66.0F.W0 7E             avx       avx512f
vmovq            xmm, xmm/m64                      RM    L0.F3.0F.W0 7E             avx       -
vmovq            m64, xmm                          MR    L0.66.0F.W0 D6             avx       -
vmovq            xmm, r64                          RM    L0.66.0F.W1 6E             avx       -
vmovq            r64, xmm                          MR    L0.66.0F.W1 7E             avx       -
vmovq            xmm, xmm                          RM    L0.F3.0F.W1 7E             -         avx512f
vmovq            xmm, r64/m64                      RM    L0.66.0F.W1 6E             -         avx512f
vmovq            r64/m64, xmm                      MR    L0.66.0F.W1 7E             -         avx512f
vmovlps          xmm, xmm, m64                     RVM   L0.NP.0F.W0 12             avx       avx512f
vmovlps          m64, xmm                          MR    L0.NP.0F.W0 13             avx       avx512f
vmovhps          xmm, xmm, m64                     RVM   L0.NP.0F.W0 16             avx       avx512f
vmovhps          m64, xmm                          MR    L0.NP.0F.W0 17             avx       avx512f
vmovhlps         xmm, xmm, xmm                     RVM   L0.NP.0F.W0 12             avx       avx512f
vmovlhps         xmm, xmm, xmm                     RVM   L0.NP.0F.W0 16             avx       avx512f

# Broadcasts
vmovsldup        v{k}, v/m                         RM    VL.F3.0F.W0 12             avx       avx512f
vmovshdup        v{k}, v/m                         RM    VL.F3.0F.W0 16             avx       avx512f
vmovddup         v{k}, v/m                         RM    256+.F2.0F.W0/1 12         avx       avx512f
vmovddup         xmm{k}, xmm/m64                   RM    128.F2.0F.W0/1 12          avx       avx512f
vbroadcastss     v{k}, m32                         RM    VL.66.0F38.W0 18           avx       avx512f
vbroadcastss     v{k}, xmm                         RM    VL.66.0F38.W0 18           avx2      avx512f
vbroadcastsd     v{k}, m64                         RM    256+.66.0F38.W0/1 19       avx       avx512f
vbroadcastsd     v{k}, xmm                         RM    256+.66.0F38.W0/1 19       avx2      avx512f
vpbroadcastb     v{k}, xmm/m8                      RM    VL.66.0F38.W0 78           avx2      avx512bw
vpbroadcastb     v{k}, r32                         RM    VL.66.0F38.W0 7A           -         avx512bw
vpbroadcastw     v{k}, xmm/m16                     RM    VL.66.0F38.W0 79           avx2      avx512bw
vpbroadcastw     v{k}, r32                         RM    VL.66.0F38.W0 7B           -         avx512bw
vpbroadcastd     v{k}, xmm/m32                     RM    VL.66.0F38.W0 58           avx2      avx512f
vpbroadcastd     v{k}, r32                         RM    VL.66.0F38.W0 7C           -         avx512f
vpbroadcastq     v{k}, xmm/m64                     RM    VL.66.0F38.W0/1 59         avx2      avx512f
vpbroadcastq     v{k}, r64                         RM    VL.66.0F38.W1 7C           -         avx512f
vbroadcastf128   ymm, m128                         RM    256.66.0F38.W0 1A          avx       -
vbroadcasti128   ymm, m128                         RM    256.66.0F38.W0 5A          avx2      -
vbroadcastf32x2  v{k}, xmm/m64                     RM    256+.66.0F38.W0 19         -         avx512dq
vbroadcastf32x4  v{k}, m128                        RM    256+.66.0F38.W0 1A         -         avx512f
vbroadcasti32x4  v{k}, m128                        RM    256+.66.0F38.W0 5A         -         avx512f
vbroadcastf64x2  v{k}, m128                        RM    256+.66.0F38.W1 1A         -         avx512dq
vbroadcastf32x8  zmm{k}, m256                      RM    512.66.0F38.W0 1B          -         avx512dq
vbroadcasti32x8  zmm{k}, m256                      RM    512.66.0F38.W0 5B          -         avx512dq
vbroadcastf64x4  zmm{k}, m256                      RM    512.66.0F38.W1 1B          -         avx512f
vbroadcasti64x4  zmm{k}, m256                      RM    512.66.0F38.W1 5B          -         avx512f

# Inserts
vinsertf128      ymm, ymm, xmm/m128, imm8          RVMI  256.66.0F3A.W0 18          avx       -
vinserti128      ymm, ymm, xmm/m128, imm8          RVMI  256.66.0F3A.W0 38          avx2      -
vinsertf32x4     v{k}, v, xmm/m128, imm8           RVMI  256+.66.0F3A.W0 18         -         avx512f
vinserti32x4     v{k}, v, xmm/m128, imm8           RVMI  256+.66.0F3A.W0 38         -         avx512f
vinsertf64x2     v{k}, v, xmm/m128, imm8           RVMI  256+.66.0F3A.W1 18         -         avx512dq
vinsertf32x8     zmm{k}, zmm, ymm/m256, imm8       RVMI  512.66.0F3A.W0 1A          -         avx512dq
vinserti32x8     zmm{k}, zmm, ymm/m256, imm8       RVMI  512.66.0F3A.W0 3A          -         avx512dq
vinsertf64x4     zmm{k}, zmm, ymm/m256, imm8       RVMI  512.66.0F3A.W1 1A          -         avx512f
vinserti64x4     zmm{k}, zmm, ymm/m256, imm8       RVMI  512.66.0F3A.W1 3A          -         avx512f
vinsertps        xmm, xmm, xmm/m32, imm8           RVMI  L0.66.0F3A.W0 21           avx       avx512f
vpinsrb          xmm, xmm, r32/m8, imm8            RVMI  L0.66.0F3A.W0 20           avx       avx512bw
vpinsrw          xmm, xmm, r32/m16, imm8           RVMI  L0.66.0F.W0 C4             avx       avx512bw
vpinsrd          xmm, xmm, r32/m32, imm8           RVMI  L0.66.0F3A.W0 22           avx       avx512dq
vpinsrq          xmm, xmm, r64/m64, imm8           RVMI  L0.66.0F3A.W1 22           avx       avx512dq

# Extracts
vextractf128     xmm/m128, ymm, imm8               MRI   256.66.0F3A.W0 19          avx       -
vextracti128     xmm/m128, ymm, imm8               MRI   256.66.0F3A.W0 39          avx2      -
vextractf32x4    xmm/m128{k}, v, imm8              MRI   256+.66.0F3A.W0 19         -         avx512f
vextracti32x4    xmm/m128{k}, v, imm8              MRI   256+.66.0F3A.W0 39         -         avx512f
vextractf64x2    xmm/m128{k}, v, imm8              MRI   256+.66.0F3A.W1 19         -         avx512dq
vextractf32x8    ymm/m256{k}, zmm, imm8            MRI   512.66.0F3A.W0 1B          -         avx512dq
vextracti32x8    ymm/m256{k}, zmm, imm8            MRI   512.66.0F3A.W0 3B          -         avx512dq
vextractf64x4    ymm/m256{k}, zmm, imm8            MRI   512.66.0F3A.W1 1B          -         avx512f
vextracti64x4    ymm/m256{k}, zmm, imm8            MRI   512.66.0F3A.W1 3B          -         avx512f
vextractps       r32/m32, xmm, imm8                MRI   L0.66.0F3A.W0 17           avx       avx512f
vpextrb          r32/m8, xmm, imm8                 MRI   L0.66.0F3A.W0 14           avx       avx512bw
vpextrw          r32, xmm, imm8                    RMI   L0.66.0F.W0 C5             avx       avx512bw
vpextrw          m16, xmm, imm8                    MRI   L0.66.0F3A.W0 15           avx       avx512bw
vpextrd          r32/m32, xmm, imm8                MRI   L0.66.0F3A.W0 16           avx       avx512dq
vpextrq          r64/m64, xmm, imm8                MRI   L0.66.0F3A.W1 16           avx       avx512dq

# Gathers and scatters. Both clear their mask as they go: a vector under VEX, a mask register under EVEX.
vgatherdps       v, m32[v], v                      RMV   VL.66.0F38.W0 92           avx2      -
vgatherdps       v{k}, m32[v]                      RM    VL.66.0F38.W0 92           -         avx512f
vgatherdpd       v, m64[h], v                      RMV   VL.66.0F38.W1 92           avx2      -
vgatherdpd       v{k}, m64[h]                      RM    VL.66.0F38.W1 92           -         avx512f
vgatherqps       h, m32[v], h                      RMV   VL.66.0F38.W0 93           avx2      -
vgatherqps       h{k}, m32[v]                      RM    VL.66.0F38.W0 93           -         avx512f
vgatherqpd       v, m64[v], v                      RMV   VL.66.0F38.W1 93           avx2      -
vgatherqpd       v{k}, m64[v]                      RM    VL.66.0F38.W1 93           -         avx512f
vpgatherdd       v, m32[v], v                      RMV   VL.66.0F38.W0 90           avx2      -
vpgatherdd       v{k}, m32[v]                      RM    VL.66.0F38.W0 90           -         avx512f
vpgatherdq       v, m64[h], v                      RMV   VL.66.0F38.W1 90           avx2      -
vpgatherdq       v{k}, m64[h]                      RM    VL.66.0F38.W1 90           -         avx512f
vpgatherqd       h, m32[v], h                      RMV   VL.66.0F38.W0 91           avx2      -
vpgatherqd       h{k}, m32[v]                      RM    VL.66.0F38.W0 91           -         avx512f
vpgatherqq       v, m64[v], v                      RMV   VL.66.0F38.W1 91           avx2      -
vpgatherqq       v{k}, m64[v]                      RM    VL.66.0F38.W1 91           -         avx512f
vscatterdps      m32[v]{k}, v                      MR    VL.66.0F38.W0 A2           -         avx512f
vscatterdpd      m64[h]{k}, v                      MR    VL.66.0F38.W1 A2           -         avx512f
vscatterqps      m32[v]{k}, h                      MR    VL.66.0F38.W0 A3           -         avx512f
vscatterqpd      m64[v]{k}, v                      MR    VL.66.0F38.W1 A3           -         avx512f
vpscatterdd      m32[v]{k}, v                      MR    VL.66.0F38.W0 A0           -         avx512f

# State
vzeroupper       -                                 -     L0.NP.0F.W0 77             avx       -
vldmxcsr         m32                               M     L0.NP.0F.W0 AE /2          avx       -
vstmxcsr         m32                               M     L0.NP.0F.W0 AE /3          avx       -
"""
