// Hides AVX-512 from a process, so that nnbounds, onnxruntime and NumPy all choose their AVX2 kernels:
//
//     cc -O1 -shared -fPIC benchmarks/hide_avx512.c -o /tmp/hide_avx512.so
//     LD_PRELOAD=/tmp/hide_avx512.so python -m benchmarks.cost_of_proof one
//
// Linux is asked to trap the CPUID instruction, which needs `cpuid_fault` among the flags in /proc/cpuinfo.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t* info, void* context) {
    greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
    const unsigned char* instruction = (const unsigned char*)registers[REG_RIP];
    if (info->si_code != SI_KERNEL || instruction[0] != 0x0f || instruction[1] != 0xa2) {
        signal(number, SIG_DFL);  // a true fault, which now comes again
        return;
    }
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && subleaf == 0) b &= ~0xdc230000u, c &= ~0x5842u, d &= ~0x80010cu;  // every AVX-512 flag
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    const struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSEGV, &action, NULL) || allow_cpuid(0)) perror("cannot trap CPUID"), exit(1);
}
