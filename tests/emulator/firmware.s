# The 64 KiB ROM: from reset straight to long mode. The page tables are in memory already.
.code16
    cli
    lgdt cs:[0x100]
    mov eax, 0x40620            # PAE, OSFXSR, OSXMMEXCPT, OSXSAVE
    mov cr4, eax
    mov eax, PML4
    mov cr3, eax
    mov ecx, 0xC0000080         # EFER
    rdmsr
    bts eax, 8                  # long mode
    wrmsr
    mov eax, 0x80010033         # paging, write protection, a present FPU, protected mode
    mov cr0, eax
    .byte 0x66, 0xEA            # a far jump to the monitor
    .long MONITOR
    .word 8

.org 0x100
    .word 23
    .long 0xF0110
.org 0x110                      # descriptors: null, code, data
    .quad 0, 0x00AF9B000000FFFF, 0x00CF93000000FFFF

.org 0xFFF0                     # the reset vector
    .byte 0xEA
    .word 0, 0xF000
.org 0x10000
