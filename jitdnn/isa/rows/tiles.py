"""AMX: eight tile registers of up to 16 rows by 64 bytes."""

# mnemonic       operands                         fields encoding                   VEX       EVEX
ROWS = """
# The 64 bytes that give each tile its shape
ldtilecfg        mem                               M     L0.NP.0F38.W0 49 /0        amx_tile  -
sttilecfg        mem                               M     L0.66.0F38.W0 49 /0        amx_tile  -
tilerelease      -                                 -     L0.NP.0F38.W0 49 C0        amx_tile  -

# The scaled index of the address is the distance between rows
tilezero         tmm                               R     L0.F2.0F38.W0 49           amx_tile  -
tileloadd        tmm, sibmem                       RM    L0.F2.0F38.W0 4B           amx_tile  -
tileloaddt1      tmm, sibmem                       RM    L0.66.0F38.W0 4B           amx_tile  -
tilestored       sibmem, tmm                       MR    L0.F3.0F38.W0 4B           amx_tile  -

# C += A * B. The letters s and u say whether the bytes of A, then of B, are signed.
tdpbf16ps        tmm, tmm, tmm                     RMV   L0.F3.0F38.W0 5C           amx_bf16  -
tdpfp16ps        tmm, tmm, tmm                     RMV   L0.F2.0F38.W0 5C           amx_fp16  -
tdpbssd          tmm, tmm, tmm                     RMV   L0.F2.0F38.W0 5E           amx_int8  -
tdpbsud          tmm, tmm, tmm                     RMV   L0.F3.0F38.W0 5E           amx_int8  -
tdpbusd          tmm, tmm, tmm                     RMV   L0.66.0F38.W0 5E           amx_int8  -
tdpbuud          tmm, tmm, tmm                     RMV   L0.NP.0F38.W0 5E           amx_int8  -
"""
