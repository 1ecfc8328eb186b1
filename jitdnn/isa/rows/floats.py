"""Floating-point arithmetic, comparisons and conversions."""

# mnemonic       operands                         fields encoding                   VEX       EVEX
ROWS = """
# Arithmetic
vaddps           v{k}, v, v/m/b32{er}              RVM   VL.NP.0F.W0 58             avx       avx512f
vaddpd           v{k}, v, v/m/b64{er}              RVM   VL.66.0F.W0/1 58           avx       avx512f
vaddph           v{k}, v, v/m/b16{er}              RVM   VL.NP.MAP5.W0 58           -         avx512_fp16
vaddss           xmm{k}, xmm, xmm/m32{er}          RVM   LIG.F3.0F.W0 58            avx       avx512f
vaddsd           xmm{k}, xmm, xmm/m64{er}          RVM   LIG.F2.0F.W0/1 58          avx       avx512f
vsubps           v{k}, v, v/m/b32{er}              RVM   VL.NP.0F.W0 5C             avx       avx512f
vsubpd           v{k}, v, v/m/b64{er}              RVM   VL.66.0F.W0/1 5C           avx       avx512f
vsubph           v{k}, v, v/m/b16{er}              RVM   VL.NP.MAP5.W0 5C           -         avx512_fp16
vsubss           xmm{k}, xmm, xmm/m32{er}          RVM   LIG.F3.0F.W0 5C            avx       avx512f
vsubsd           xmm{k}, xmm, xmm/m64{er}          RVM   LIG.F2.0F.W0/1 5C          avx       avx512f
vmulps           v{k}, v, v/m/b32{er}              RVM   VL.NP.0F.W0 59             avx       avx512f
vmulpd           v{k}, v, v/m/b64{er}              RVM   VL.66.0F.W0/1 59           avx       avx512f
vmulph           v{k}, v, v/m/b16{er}              RVM   VL.NP.MAP5.W0 59           -         avx512_fp16
vmulss           xmm{k}, xmm, xmm/m32{er}          RVM   LIG.F3.0F.W0 59            avx       avx512f
vmulsd           xmm{k}, xmm, xmm/m64{er}          RVM   LIG.F2.0F.W0/1 59          avx       avx512f
vdivps           v{k}, v, v/m/b32{er}              RVM   VL.NP.0F.W0 5E             avx       avx512f
vdivpd           v{k}, v, v/m/b64{er}              RVM   VL.66.0F.W0/1 5E           avx       avx512f
vdivph           v{k}, v, v/m/b16{er}              RVM   VL.NP.MAP5.W0 5E           -         avx512_fp16
vdivss           xmm{k}, xmm, xmm/m32{er}          RVM   LIG.F3.0F.W0 5E            avx       avx512f
vdivsd           xmm{k}, xmm, xmm/m64{er}          RVM   LIG.F2.0F.W0/1 5E          avx       avx512f
vminps           v{k}, v, v/m/b32{sae}             RVM   VL.NP.0F.W0 5D             avx       avx512f
vminpd           v{k}, v, v/m/b64{sae}             RVM   VL.66.0F.W0/1 5D           avx       avx512f
vminph           v{k}, v, v/m/b16{sae}             RVM   VL.NP.MAP5.W0 5D           -         avx512_fp16
vminss           xmm{k}, xmm, xmm/m32{sae}         RVM   LIG.F3.0F.W0 5D            avx       avx512f
vminsd           xmm{k}, xmm, xmm/m64{sae}         RVM   LIG.F2.0F.W0/1 5D          avx       avx512f
vmaxps           v{k}, v, v/m/b32{sae}             RVM   VL.NP.0F.W0 5F             avx       avx512f
vmaxpd           v{k}, v, v/m/b64{sae}             RVM   VL.66.0F.W0/1 5F           avx       avx512f
vmaxph           v{k}, v, v/m/b16{sae}             RVM   VL.NP.MAP5.W0 5F           -         avx512_fp16
vmaxss           xmm{k}, xmm, xmm/m32{sae}         RVM   LIG.F3.0F.W0 5F            avx       avx512f
vmaxsd           xmm{k}, xmm, xmm/m64{sae}         RVM   LIG.F2.0F.W0/1 5F          avx       avx512f
vsqrtps          v{k}, v/m/b32{er}                 RM    VL.NP.0F.W0 51             avx       avx512f
vsqrtpd          v{k}, v/m/b64{er}                 RM    VL.66.0F.W0/1 51           avx       avx512f
vsqrtph          v{k}, v/m/b16{er}                 RM    VL.NP.MAP5.W0 51           -         avx512_fp16
vsqrtss          xmm{k}, xmm, xmm/m32{er}          RVM   LIG.F3.0F.W0 51            avx       avx512f
vsqrtsd          xmm{k}, xmm, xmm/m64{er}          RVM   LIG.F2.0F.W0/1 51          avx       avx512f
vhaddps          v, v, v/m                         RVM   VL.F2.0F.W0 7C             avx       -
vhaddpd          v, v, v/m                         RVM   VL.66.0F.W0 7C             avx       -
vdpbf16ps        v{k}, v, v/m/b32                  RVM   VL.F3.0F38.W0 52           -         avx512_bf16

# Bits
vandps           v{k}, v, v/m/b32                  RVM   VL.NP.0F.W0 54             avx       avx512dq
vandpd           v{k}, v, v/m/b64                  RVM   VL.66.0F.W0/1 54           avx       avx512dq
vandnps          v{k}, v, v/m/b32                  RVM   VL.NP.0F.W0 55             avx       avx512dq
vandnpd          v{k}, v, v/m/b64                  RVM   VL.66.0F.W0/1 55           avx       avx512dq
vorps            v{k}, v, v/m/b32                  RVM   VL.NP.0F.W0 56             avx       avx512dq
vorpd            v{k}, v, v/m/b64                  RVM   VL.66.0F.W0/1 56           avx       avx512dq
vxorps           v{k}, v, v/m/b32                  RVM   VL.NP.0F.W0 57             avx       avx512dq
vxorpd           v{k}, v, v/m/b64                  RVM   VL.66.0F.W0/1 57           avx       avx512dq
vmovmskps        r32, v                            RM    VL.NP.0F.W0 50             avx       -
vmovmskpd        r32, v                            RM    VL.66.0F.W0 50             avx       -

# Approximations
vrcpps           v, v/m                            RM    VL.NP.0F.W0 53             avx       -
vrsqrtps         v, v/m                            RM    VL.NP.0F.W0 52             avx       -
vrcp14ps         v{k}, v/m/b32                     RM    VL.66.0F38.W0 4C           -         avx512f
vrcp14pd         v{k}, v/m/b64                     RM    VL.66.0F38.W1 4C           -         avx512f
vrsqrt14ps       v{k}, v/m/b32                     RM    VL.66.0F38.W0 4E           -         avx512f
vrsqrt14pd       v{k}, v/m/b64                     RM    VL.66.0F38.W1 4E           -         avx512f

# Rounding, exponents and special values
vroundps         v, v/m, imm8                      RMI   VL.66.0F3A.W0 08           avx       -
vroundpd         v, v/m, imm8                      RMI   VL.66.0F3A.W0 09           avx       -
vrndscaleps      v{k}, v/m/b32{sae}, imm8          RMI   VL.66.0F3A.W0 08           -         avx512f
vrndscalepd      v{k}, v/m/b64{sae}, imm8          RMI   VL.66.0F3A.W1 09           -         avx512f
vrndscaleph      v{k}, v/m/b16{sae}, imm8          RMI   VL.NP.0F3A.W0 08           -         avx512_fp16
vreduceps        v{k}, v/m/b32{sae}, imm8          RMI   VL.66.0F3A.W0 56           -         avx512dq
vreducepd        v{k}, v/m/b64{sae}, imm8          RMI   VL.66.0F3A.W1 56           -         avx512dq
vreduceph        v{k}, v/m/b16{sae}, imm8          RMI   VL.NP.0F3A.W0 56           -         avx512_fp16
vscalefps        v{k}, v, v/m/b32{er}              RVM   VL.66.0F38.W0 2C           -         avx512f
vscalefpd        v{k}, v, v/m/b64{er}              RVM   VL.66.0F38.W1 2C           -         avx512f
vscalefph        v{k}, v, v/m/b16{er}              RVM   VL.66.MAP6.W0 2C           -         avx512_fp16
vgetexpps        v{k}, v/m/b32{sae}                RM    VL.66.0F38.W0 42           -         avx512f
vgetexppd        v{k}, v/m/b64{sae}                RM    VL.66.0F38.W1 42           -         avx512f
vgetexpph        v{k}, v/m/b16{sae}                RM    VL.66.MAP6.W0 42           -         avx512_fp16
vgetmantps       v{k}, v/m/b32{sae}, imm8          RMI   VL.66.0F3A.W0 26           -         avx512f
vgetmantpd       v{k}, v/m/b64{sae}, imm8          RMI   VL.66.0F3A.W1 26           -         avx512f
vgetmantph       v{k}, v/m/b16{sae}, imm8          RMI   VL.NP.0F3A.W0 26           -         avx512_fp16
vrangeps         v{k}, v, v/m/b32{sae}, imm8       RVMI  VL.66.0F3A.W0 50           -         avx512dq
vrangepd         v{k}, v, v/m/b64{sae}, imm8       RVMI  VL.66.0F3A.W1 50           -         avx512dq
vfixupimmps      v{k}, v, v/m/b32{sae}, imm8       RVMI  VL.66.0F3A.W0 54           -         avx512f
vfixupimmpd      v{k}, v, v/m/b64{sae}, imm8       RVMI  VL.66.0F3A.W1 54           -         avx512f

# Comparisons
vcmpps           v, v, v/m, imm8                   RVMI  VL.NP.0F.W0 C2             avx       -
vcmpps           k{k}, v, v/m/b32{sae}, imm8       RVMI  VL.NP.0F.W0 C2             -         avx512f
vcmppd           v, v, v/m, imm8                   RVMI  VL.66.0F.W0 C2             avx       -
vcmppd           k{k}, v, v/m/b64{sae}, imm8       RVMI  VL.66.0F.W1 C2             -         avx512f
vcmpph           k{k}, v, v/m/b16{sae}, imm8       RVMI  VL.NP.0F3A.W0 C2           -         avx512_fp16
vfpclassps       k{k}, v/m/b32, imm8               RMI   VL.66.0F3A.W0 66           -         avx512dq
vfpclasspd       k{k}, v/m/b64, imm8               RMI   VL.66.0F3A.W1 66           -         avx512dq
vfpclassph       k{k}, v/m/b16, imm8               RMI   VL.NP.0F3A.W0 66           -         avx512_fp16
vucomiss         xmm, xmm/m32{sae}                 RM    LIG.NP.0F.W0 2E            avx       avx512f
vucomisd         xmm, xmm/m64{sae}                 RM    LIG.66.0F.W0/1 2E          avx       avx512f

# Conversions between floating-point types
vcvtps2pd        v{k}, h/mh/b32{sae}               RM    VL.NP.0F.W0 5A             avx       avx512f
vcvtpd2ps        h{k}, v/m/b64{er}                 RM    VL.66.0F.W0/1 5A           avx       avx512f
vcvtss2sd        xmm{k}, xmm, xmm/m32{sae}         RVM   LIG.F3.0F.W0 5A            avx       avx512f
vcvtsd2ss        xmm{k}, xmm, xmm/m64{er}          RVM   LIG.F2.0F.W0/1 5A          avx       avx512f
vcvtph2ps        v{k}, h/mh{sae}                   RM    VL.66.0F38.W0 13           f16c      avx512f
vcvtps2ph        h/mh{k}, v{sae}, imm8             MRI   VL.66.0F3A.W0 1D           f16c      avx512f
vcvtph2psx       v{k}, h/mh/b16{sae}               RM    VL.66.MAP6.W0 13           -         avx512_fp16
vcvtps2phx       h{k}, v/m/b32{er}                 RM    VL.66.MAP5.W0 1D           -         avx512_fp16
vcvtph2pd        v{k}, xmm/mq/b16{sae}             RM    VL.NP.MAP5.W0 5A           -         avx512_fp16
vcvtpd2ph        xmm{k}, v/m/b64{er}               RM    VL.66.MAP5.W1 5A           -         avx512_fp16
vcvtneps2bf16    h{k}, v/m/b32                     RM    VL.F3.0F38.W0 72           -         avx512_bf16
vcvtne2ps2bf16   v{k}, v, v/m/b32                  RVM   VL.F2.0F38.W0 72           -         avx512_bf16

# Conversions to and from integers. The second t means truncation.
vcvtdq2ps        v{k}, v/m/b32{er}                 RM    VL.NP.0F.W0 5B             avx       avx512f
vcvtps2dq        v{k}, v/m/b32{er}                 RM    VL.66.0F.W0 5B             avx       avx512f
vcvttps2dq       v{k}, v/m/b32{sae}                RM    VL.F3.0F.W0 5B             avx       avx512f
vcvtdq2pd        v{k}, h/mh/b32                    RM    VL.F3.0F.W0 E6             avx       avx512f
vcvtpd2dq        h{k}, v/m/b64{er}                 RM    VL.F2.0F.W0/1 E6           avx       avx512f
vcvttpd2dq       h{k}, v/m/b64{sae}                RM    VL.66.0F.W0/1 E6           avx       avx512f
vcvtdq2ph        h{k}, v/m/b32{er}                 RM    VL.NP.MAP5.W0 5B           -         avx512_fp16
vcvtph2dq        v{k}, h/mh/b16{er}                RM    VL.66.MAP5.W0 5B           -         avx512_fp16
vcvttph2dq       v{k}, h/mh/b16{sae}               RM    VL.F3.MAP5.W0 5B           -         avx512_fp16
vcvtqq2pd        v{k}, v/m/b64{er}                 RM    VL.F3.0F.W1 E6             -         avx512dq
vcvtpd2qq        v{k}, v/m/b64{er}                 RM    VL.66.0F.W1 7B             -         avx512dq
vcvttpd2qq       v{k}, v/m/b64{sae}                RM    VL.66.0F.W1 7A             -         avx512dq
vcvtsi2ss        xmm, xmm, r64/m64{er}             RVM   LIG.F3.0F.W1 2A            avx       avx512f
vcvtsi2sd        xmm, xmm, r64/m64{er}             RVM   LIG.F2.0F.W1 2A            avx       avx512f
vcvttss2si       r64, xmm/m32{sae}                 RM    LIG.F3.0F.W1 2C            avx       avx512f
vcvttsd2si       r64, xmm/m64{sae}                 RM    LIG.F2.0F.W1 2C            avx       avx512f
"""

# A fused multiply-add's opcode is the sum of its operation and its order. The order's digits number the
# operands: 231 multiplies the second by the third and adds the first, which always takes the result.
_FUSED_OPERATIONS = {"vfmadd": 0x08, "vfmsub": 0x0A, "vfnmadd": 0x0C, "vfnmsub": 0x0E}
_FUSED_ORDERS = {"132": 0x90, "213": 0xA0, "231": 0xB0}


def _fused(name: str, opcode: int) -> str:
    return f"""
{name}ps    v{{k}}, v, v/m/b32{{er}}          RVM   VL.66.0F38.W0 {opcode:X}         fma   avx512f
{name}pd    v{{k}}, v, v/m/b64{{er}}          RVM   VL.66.0F38.W1 {opcode:X}         fma   avx512f
{name}ph    v{{k}}, v, v/m/b16{{er}}          RVM   VL.66.MAP6.W0 {opcode:X}         -     avx512_fp16
{name}ss    xmm{{k}}, xmm, xmm/m32{{er}}      RVM   LIG.66.0F38.W0 {opcode + 1:X}    fma   avx512f
{name}sd    xmm{{k}}, xmm, xmm/m64{{er}}      RVM   LIG.66.0F38.W1 {opcode + 1:X}    fma   avx512f
"""


ROWS += "".join(
    _fused(operation + order, low + high)
    for operation, low in _FUSED_OPERATIONS.items()
    for order, high in _FUSED_ORDERS.items()
)
