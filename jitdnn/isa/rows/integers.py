"""Integer vector arithmetic, shifts, comparisons and changes of width."""

# mnemonic       operands                         fields encoding                   VEX       EVEX
ROWS = """
# Sums and differences: wrapping, then saturating
vpaddb           v{k}, v, v/m                      RVM   VL.66.0F.W0 FC             avx/avx2  avx512bw
vpaddw           v{k}, v, v/m                      RVM   VL.66.0F.W0 FD             avx/avx2  avx512bw
vpaddd           v{k}, v, v/m/b32                  RVM   VL.66.0F.W0 FE             avx/avx2  avx512f
vpaddq           v{k}, v, v/m/b64                  RVM   VL.66.0F.W0/1 D4           avx/avx2  avx512f
vpsubb           v{k}, v, v/m                      RVM   VL.66.0F.W0 F8             avx/avx2  avx512bw
vpsubw           v{k}, v, v/m                      RVM   VL.66.0F.W0 F9             avx/avx2  avx512bw
vpsubd           v{k}, v, v/m/b32                  RVM   VL.66.0F.W0 FA             avx/avx2  avx512f
vpsubq           v{k}, v, v/m/b64                  RVM   VL.66.0F.W0/1 FB           avx/avx2  avx512f
vpaddsb          v{k}, v, v/m                      RVM   VL.66.0F.W0 EC             avx/avx2  avx512bw
vpaddsw          v{k}, v, v/m                      RVM   VL.66.0F.W0 ED             avx/avx2  avx512bw
vpaddusb         v{k}, v, v/m                      RVM   VL.66.0F.W0 DC             avx/avx2  avx512bw
vpaddusw         v{k}, v, v/m                      RVM   VL.66.0F.W0 DD             avx/avx2  avx512bw
vpsubsb          v{k}, v, v/m                      RVM   VL.66.0F.W0 E8             avx/avx2  avx512bw
vpsubsw          v{k}, v, v/m                      RVM   VL.66.0F.W0 E9             avx/avx2  avx512bw
vpsubusb         v{k}, v, v/m                      RVM   VL.66.0F.W0 D8             avx/avx2  avx512bw
vpsubusw         v{k}, v, v/m                      RVM   VL.66.0F.W0 D9             avx/avx2  avx512bw
vpavgb           v{k}, v, v/m                      RVM   VL.66.0F.W0 E0             avx/avx2  avx512bw
vpavgw           v{k}, v, v/m                      RVM   VL.66.0F.W0 E3             avx/avx2  avx512bw
vphaddd          v, v, v/m                         RVM   VL.66.0F38.W0 02           avx/avx2  -

# Products and dot products
vpmullw          v{k}, v, v/m                      RVM   VL.66.0F.W0 D5             avx/avx2  avx512bw
vpmulhw          v{k}, v, v/m                      RVM   VL.66.0F.W0 E5             avx/avx2  avx512bw
vpmulhuw         v{k}, v, v/m                      RVM   VL.66.0F.W0 E4             avx/avx2  avx512bw
vpmulld          v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 40           avx/avx2  avx512f
vpmullq          v{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 40           -         avx512dq
vpmuldq          v{k}, v, v/m/b64                  RVM   VL.66.0F38.W0/1 28         avx/avx2  avx512f
vpmuludq         v{k}, v, v/m/b64                  RVM   VL.66.0F.W0/1 F4           avx/avx2  avx512f
vpmaddwd         v{k}, v, v/m                      RVM   VL.66.0F.W0 F5             avx/avx2  avx512bw
vpmaddubsw       v{k}, v, v/m                      RVM   VL.66.0F38.W0 04           avx/avx2  avx512bw
vpdpbusd         v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 50           avx_vnni  avx512_vnni
vpdpwssd         v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 52           avx_vnni  avx512_vnni

# Minima, maxima and magnitudes
vpminsb          v{k}, v, v/m                      RVM   VL.66.0F38.W0 38           avx/avx2  avx512bw
vpminsw          v{k}, v, v/m                      RVM   VL.66.0F.W0 EA             avx/avx2  avx512bw
vpminsd          v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 39           avx/avx2  avx512f
vpminsq          v{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 39           -         avx512f
vpminub          v{k}, v, v/m                      RVM   VL.66.0F.W0 DA             avx/avx2  avx512bw
vpminuw          v{k}, v, v/m                      RVM   VL.66.0F38.W0 3A           avx/avx2  avx512bw
vpminud          v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 3B           avx/avx2  avx512f
vpminuq          v{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 3B           -         avx512f
vpmaxsb          v{k}, v, v/m                      RVM   VL.66.0F38.W0 3C           avx/avx2  avx512bw
vpmaxsw          v{k}, v, v/m                      RVM   VL.66.0F.W0 EE             avx/avx2  avx512bw
vpmaxsd          v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 3D           avx/avx2  avx512f
vpmaxsq          v{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 3D           -         avx512f
vpmaxub          v{k}, v, v/m                      RVM   VL.66.0F.W0 DE             avx/avx2  avx512bw
vpmaxuw          v{k}, v, v/m                      RVM   VL.66.0F38.W0 3E           avx/avx2  avx512bw
vpmaxud          v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 3F           avx/avx2  avx512f
vpmaxuq          v{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 3F           -         avx512f
vpsignb          v, v, v/m                         RVM   VL.66.0F38.W0 08           avx/avx2  -
vpabsb           v{k}, v/m                         RM    VL.66.0F38.W0 1C           avx/avx2  avx512bw
vpabsw           v{k}, v/m                         RM    VL.66.0F38.W0 1D           avx/avx2  avx512bw
vpabsd           v{k}, v/m/b32                     RM    VL.66.0F38.W0 1E           avx/avx2  avx512f
vpabsq           v{k}, v/m/b64                     RM    VL.66.0F38.W1 1F           -         avx512f

# Bits. Under EVEX the name gives the lane that a mask bit or a broadcast stands for.
vpand            v, v, v/m                         RVM   VL.66.0F.W0 DB             avx/avx2  -
vpandd           v{k}, v, v/m/b32                  RVM   VL.66.0F.W0 DB             -         avx512f
vpandq           v{k}, v, v/m/b64                  RVM   VL.66.0F.W1 DB             -         avx512f
vpandn           v, v, v/m                         RVM   VL.66.0F.W0 DF             avx/avx2  -
vpandnd          v{k}, v, v/m/b32                  RVM   VL.66.0F.W0 DF             -         avx512f
vpandnq          v{k}, v, v/m/b64                  RVM   VL.66.0F.W1 DF             -         avx512f
vpor             v, v, v/m                         RVM   VL.66.0F.W0 EB             avx/avx2  -
vpord            v{k}, v, v/m/b32                  RVM   VL.66.0F.W0 EB             -         avx512f
vporq            v{k}, v, v/m/b64                  RVM   VL.66.0F.W1 EB             -         avx512f
vpxor            v, v, v/m                         RVM   VL.66.0F.W0 EF             avx/avx2  -
vpxord           v{k}, v, v/m/b32                  RVM   VL.66.0F.W0 EF             -         avx512f
vpxorq           v{k}, v, v/m/b64                  RVM   VL.66.0F.W1 EF             -         avx512f
vpternlogd       v{k}, v, v/m/b32, imm8            RVMI  VL.66.0F3A.W0 25           -         avx512f
vpternlogq       v{k}, v, v/m/b64, imm8            RVMI  VL.66.0F3A.W1 25           -         avx512f
vpmovmskb        r32, v                            RM    VL.66.0F.W0 D7             avx/avx2  -
vptest           v, v/m                            RM    VL.66.0F38.W0 17           avx       -

# Shifts of every lane by one count
vpsllw           v, v, imm8                        VMI   VL.66.0F.W0 71 /6          avx/avx2  -
vpsllw           v{k}, v/m, imm8                   VMI   VL.66.0F.W0 71 /6          -         avx512bw
vpsllw           v{k}, v, xmm/m128                 RVM   VL.66.0F.W0 F1             avx/avx2  avx512bw
vpslld           v, v, imm8                        VMI   VL.66.0F.W0 72 /6          avx/avx2  -
vpslld           v{k}, v/m/b32, imm8               VMI   VL.66.0F.W0 72 /6          -         avx512f
vpslld           v{k}, v, xmm/m128                 RVM   VL.66.0F.W0 F2             avx/avx2  avx512f
vpsllq           v, v, imm8                        VMI   VL.66.0F.W0 73 /6          avx/avx2  -
vpsllq           v{k}, v/m/b64, imm8               VMI   VL.66.0F.W1 73 /6          -         avx512f
vpsllq           v{k}, v, xmm/m128                 RVM   VL.66.0F.W0/1 F3           avx/avx2  avx512f
vpsrlw           v, v, imm8                        VMI   VL.66.0F.W0 71 /2          avx/avx2  -
vpsrlw           v{k}, v/m, imm8                   VMI   VL.66.0F.W0 71 /2          -         avx512bw
vpsrlw           v{k}, v, xmm/m128                 RVM   VL.66.0F.W0 D1             avx/avx2  avx512bw
vpsrld           v, v, imm8                        VMI   VL.66.0F.W0 72 /2          avx/avx2  -
vpsrld           v{k}, v/m/b32, imm8               VMI   VL.66.0F.W0 72 /2          -         avx512f
vpsrld           v{k}, v, xmm/m128                 RVM   VL.66.0F.W0 D2             avx/avx2  avx512f
vpsrlq           v, v, imm8                        VMI   VL.66.0F.W0 73 /2          avx/avx2  -
vpsrlq           v{k}, v/m/b64, imm8               VMI   VL.66.0F.W1 73 /2          -         avx512f
vpsrlq           v{k}, v, xmm/m128                 RVM   VL.66.0F.W0/1 D3           avx/avx2  avx512f
vpsraw           v, v, imm8                        VMI   VL.66.0F.W0 71 /4          avx/avx2  -
vpsraw           v{k}, v/m, imm8                   VMI   VL.66.0F.W0 71 /4          -         avx512bw
vpsraw           v{k}, v, xmm/m128                 RVM   VL.66.0F.W0 E1             avx/avx2  avx512bw
vpsrad           v, v, imm8                        VMI   VL.66.0F.W0 72 /4          avx/avx2  -
vpsrad           v{k}, v/m/b32, imm8               VMI   VL.66.0F.W0 72 /4          -         avx512f
vpsrad           v{k}, v, xmm/m128                 RVM   VL.66.0F.W0 E2             avx/avx2  avx512f
vpsraq           v{k}, v/m/b64, imm8               VMI   VL.66.0F.W1 72 /4          -         avx512f
vpsraq           v{k}, v, xmm/m128                 RVM   VL.66.0F.W1 E2             -         avx512f

# Shifts of each lane by its own count
vpsllvw          v{k}, v, v/m                      RVM   VL.66.0F38.W1 12           -         avx512bw
vpsllvd          v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 47           avx2      avx512f
vpsllvq          v{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 47           avx2      avx512f
vpsrlvw          v{k}, v, v/m                      RVM   VL.66.0F38.W1 10           -         avx512bw
vpsrlvd          v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 45           avx2      avx512f
vpsrlvq          v{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 45           avx2      avx512f
vpsravw          v{k}, v, v/m                      RVM   VL.66.0F38.W1 11           -         avx512bw
vpsravd          v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 46           avx2      avx512f
vpsravq          v{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 46           -         avx512f

# Comparisons: into a vector under VEX, into a mask register under EVEX
vpcmpeqb         v, v, v/m                         RVM   VL.66.0F.W0 74             avx/avx2  -
vpcmpeqb         k{k}, v, v/m                      RVM   VL.66.0F.W0 74             -         avx512bw
vpcmpeqw         v, v, v/m                         RVM   VL.66.0F.W0 75             avx/avx2  -
vpcmpeqw         k{k}, v, v/m                      RVM   VL.66.0F.W0 75             -         avx512bw
vpcmpeqd         v, v, v/m                         RVM   VL.66.0F.W0 76             avx/avx2  -
vpcmpeqd         k{k}, v, v/m/b32                  RVM   VL.66.0F.W0 76             -         avx512f
vpcmpeqq         v, v, v/m                         RVM   VL.66.0F38.W0 29           avx/avx2  -
vpcmpeqq         k{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 29           -         avx512f
vpcmpgtb         v, v, v/m                         RVM   VL.66.0F.W0 64             avx/avx2  -
vpcmpgtb         k{k}, v, v/m                      RVM   VL.66.0F.W0 64             -         avx512bw
vpcmpgtw         v, v, v/m                         RVM   VL.66.0F.W0 65             avx/avx2  -
vpcmpgtw         k{k}, v, v/m                      RVM   VL.66.0F.W0 65             -         avx512bw
vpcmpgtd         v, v, v/m                         RVM   VL.66.0F.W0 66             avx/avx2  -
vpcmpgtd         k{k}, v, v/m/b32                  RVM   VL.66.0F.W0 66             -         avx512f
vpcmpgtq         v, v, v/m                         RVM   VL.66.0F38.W0 37           avx/avx2  -
vpcmpgtq         k{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 37           -         avx512f
vpcmpb           k{k}, v, v/m, imm8                RVMI  VL.66.0F3A.W0 3F           -         avx512bw
vpcmpw           k{k}, v, v/m, imm8                RVMI  VL.66.0F3A.W1 3F           -         avx512bw
vpcmpd           k{k}, v, v/m/b32, imm8            RVMI  VL.66.0F3A.W0 1F           -         avx512f
vpcmpq           k{k}, v, v/m/b64, imm8            RVMI  VL.66.0F3A.W1 1F           -         avx512f
vpcmpub          k{k}, v, v/m, imm8                RVMI  VL.66.0F3A.W0 3E           -         avx512bw
vpcmpuw          k{k}, v, v/m, imm8                RVMI  VL.66.0F3A.W1 3E           -         avx512bw
vpcmpud          k{k}, v, v/m/b32, imm8            RVMI  VL.66.0F3A.W0 1E           -         avx512f
vpcmpuq          k{k}, v, v/m/b64, imm8            RVMI  VL.66.0F3A.W1 1E           -         avx512f
vptestmb         k{k}, v, v/m                      RVM   VL.66.0F38.W0 26           -         avx512bw
vptestmw         k{k}, v, v/m                      RVM   VL.66.0F38.W1 26           -         avx512bw
vptestmd         k{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 27           -         avx512f
vptestmq         k{k}, v, v/m/b64                  RVM   VL.66.0F38.W1 27           -         avx512f
vptestnmb        k{k}, v, v/m                      RVM   VL.F3.0F38.W0 26           -         avx512bw
vptestnmw        k{k}, v, v/m                      RVM   VL.F3.0F38.W1 26           -         avx512bw
vptestnmd        k{k}, v, v/m/b32                  RVM   VL.F3.0F38.W0 27           -         avx512f
vptestnmq        k{k}, v, v/m/b64                  RVM   VL.F3.0F38.W1 27           -         avx512f

# Widening, with the sign or with zeros
vpmovsxbw        v{k}, h/mh                        RM    VL.66.0F38.W0 20           avx/avx2  avx512bw
vpmovsxbd        v{k}, xmm/mq                      RM    VL.66.0F38.W0 21           avx/avx2  avx512f
vpmovsxwd        v{k}, h/mh                        RM    VL.66.0F38.W0 23           avx/avx2  avx512f
vpmovsxwq        v{k}, xmm/mq                      RM    VL.66.0F38.W0 24           avx/avx2  avx512f
vpmovsxdq        v{k}, h/mh                        RM    VL.66.0F38.W0 25           avx/avx2  avx512f
vpmovzxbw        v{k}, h/mh                        RM    VL.66.0F38.W0 30           avx/avx2  avx512bw
vpmovzxbd        v{k}, xmm/mq                      RM    VL.66.0F38.W0 31           avx/avx2  avx512f
vpmovzxwd        v{k}, h/mh                        RM    VL.66.0F38.W0 33           avx/avx2  avx512f
vpmovzxwq        v{k}, xmm/mq                      RM    VL.66.0F38.W0 34           avx/avx2  avx512f
vpmovzxdq        v{k}, h/mh                        RM    VL.66.0F38.W0 35           avx/avx2  avx512f

# Narrowing: truncated, saturated as signed, saturated as unsigned
vpmovwb          h/mh{k}, v                        MR    VL.F3.0F38.W0 30           -         avx512bw
vpmovdb          xmm/mq{k}, v                      MR    VL.F3.0F38.W0 31           -         avx512f
vpmovdw          h/mh{k}, v                        MR    VL.F3.0F38.W0 33           -         avx512f
vpmovqw          xmm/mq{k}, v                      MR    VL.F3.0F38.W0 34           -         avx512f
vpmovqd          h/mh{k}, v                        MR    VL.F3.0F38.W0 35           -         avx512f
vpmovswb         h/mh{k}, v                        MR    VL.F3.0F38.W0 20           -         avx512bw
vpmovsdb         xmm/mq{k}, v                      MR    VL.F3.0F38.W0 21           -         avx512f
vpmovsdw         h/mh{k}, v                        MR    VL.F3.0F38.W0 23           -         avx512f
vpmovsqw         xmm/mq{k}, v                      MR    VL.F3.0F38.W0 24           -         avx512f
vpmovsqd         h/mh{k}, v                        MR    VL.F3.0F38.W0 25           -         avx512f
vpmovuswb        h/mh{k}, v                        MR    VL.F3.0F38.W0 10           -         avx512bw
vpmovusdb        xmm/mq{k}, v                      MR    VL.F3.0F38.W0 11           -         avx512f
vpmovusdw        h/mh{k}, v                        MR    VL.F3.0F38.W0 13           -         avx512f
vpmovusqw        xmm/mq{k}, v                      MR    VL.F3.0F38.W0 14           -         avx512f
vpmovusqd        h/mh{k}, v                        MR    VL.F3.0F38.W0 15           -         avx512f

# Narrowing two vectors into one, within each 128-bit lane
vpacksswb        v{k}, v, v/m                      RVM   VL.66.0F.W0 63             avx/avx2  avx512bw
vpackuswb        v{k}, v, v/m                      RVM   VL.66.0F.W0 67             avx/avx2  avx512bw
vpackssdw        v{k}, v, v/m/b32                  RVM   VL.66.0F.W0 6B             avx/avx2  avx512bw
vpackusdw        v{k}, v, v/m/b32                  RVM   VL.66.0F38.W0 2B           avx/avx2  avx512bw
"""
