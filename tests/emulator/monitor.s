# All that the guest runs besides kernels. It stops for the debugger, which loads a request, then
# calls the kernel once for each task, writes the reply and stops again.
    mov eax, 16
    mov ss, eax
    mov esp, STACK_TOP
    lidt [rip + interrupts]
    mov eax, 0x600E7            # XCR0: x87, SSE, AVX, AVX-512, AMX
    xor edx, edx
    xor ecx, ecx
    xsetbv
    mov edi, SCRATCH_START      # fill the scratch with what is NaN in every float type
    mov ecx, SCRATCH_BYTES / 8
    mov rax, -1
    rep stosq

serve:
    xchg bx, bx                 # Bochs's magic breakpoint
    mov esp, STACK_TOP
    mov rax, cr3                # the request brought new page tables
    mov cr3, rax
    invd                        # and new code, where Bochs may have decoded older code
    ldmxcsr [rip + default_mxcsr]

next_task:
    sub qword ptr [TASK_COUNT], 1
    jb finished
.irp register, rbx, rbp, r12, r13, r14, r15
    mov \register, [rip + canary]
.endr
    mov rdi, [BUFFERS]
    mov rsi, [TASK]
    mov rdx, [SCRATCH]
    call [KERNEL]
    mov rcx, [RETURNED]
    mov [rcx], rax
    add qword ptr [RETURNED], 8
    mov rax, [TASK_BYTES]
    add [TASK], rax
.irp register, rbx, rbp, r12, r13, r14, r15
    xor \register, [rip + canary]
    or [CLOBBERED], \register
.endr
    jmp next_task

finished:
    mov ecx, 1
    xgetbv
    mov [IN_USE], eax
    stmxcsr [MXCSR]
    jmp serve

fault:
    pop qword ptr [VECTOR]
    test esp, 8                 # the CPU aligned the stack, then pushed five words or an error code too
    jnz 1f
    pop rax
1:  pop qword ptr [INSTRUCTION]
    mov rax, cr2
    mov [ADDRESS], rax
    jmp serve

.org 0x200                      # a handler for each exception, 8 bytes apart
.set vector, 0
.rept 32
    .balign 8
    push vector
    jmp fault
    .set vector, vector + 1
.endr

.org 0x300                      # their gates
.set vector, 0
.rept 32
    .set handler, MONITOR + 0x200 + 8 * vector
    .word handler & 0xFFFF, 8, 0x8E00, handler >> 16, 0, 0, 0, 0
    .set vector, vector + 1
.endr
interrupts:
    .word 32 * 16 - 1
    .quad MONITOR + 0x300
default_mxcsr:
    .long 0x1F80
canary:
    .quad 0x5EED5EED5EED5EED
