// What the team needs of Linux on x86-64. OpenCL C has neither a C library nor function pointers, so it is assembly.

#pragma once

// PoCL 5 aborts on a kernel whose own body holds assembly. Its passes over work-items leave other functions alone.
#define APART static __attribute__((noinline))

// System calls and their constants, from the kernel's syscall_64.tbl and futex.h.
enum { SCHED_YIELD = 24, NANOSLEEP = 35, GETTID = 186, FUTEX = 202, SET_AFFINITY = 203, GET_AFFINITY = 204, GETCPU = 309 };
enum { FUTEX_WAIT_PRIVATE = 128, FUTEX_WAKE_PRIVATE = 129 };

// A fourth argument, which is a futex's timeout, is null.
inline long system_call(long number, ulong first, ulong second, ulong third) {
    __asm__ volatile("xor %%r10d, %%r10d; syscall"
                     : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r10", "r11", "cc", "memory");
    return number;
}

// The time-stamp counter, which ticks at the processor's base frequency.
inline ulong ticks(void) {
    uint low, high;
    __asm__ volatile("rdtsc" : "=a"(low), "=d"(high));
    return (ulong)high << 32 | low;
}

APART ulong code_address(void) {
    ulong address;
    __asm__ volatile("lea 0(%%rip), %0" : "=r"(address));
    return address;
}

inline void spin_hint(void) { __asm__ volatile("pause" ::: "memory"); }

// x86 keeps stores in order, and loads too. So acquire and release only need to hold the compiler back.
inline void keep_order(void) { __asm__ volatile("" ::: "memory"); }

// Sets the thread's MXCSR, which holds the rounding mode and whether subnormals are flushed. Returns what it held.
inline uint swap_float_mode(uint mode) {
    uint before;
    __asm__ volatile("stmxcsr %0; ldmxcsr %1" : "=m"(before) : "m"(mode) : "memory");
    return before;
}
#define DEFAULT_FLOAT_MODE 0x1f80

#define EIGHT(name, a, b, c, d, e, f, g, h) name #a, name #b, name #c, name #d, name #e, name #f, name #g, name #h

// Calls `function(arguments, context, x, y, z)` by the System V convention. The compiler does not know of the call,
// so this steps over the red zone, aligns the stack and lists every register that a callee may change.
inline void call_work_group(ulong function, ulong arguments, ulong context, ulong x, ulong y, ulong z) {
    __asm__ volatile("mov %%rax, %%r8; mov %%rsp, %%r12; sub $128, %%rsp; and $-64, %%rsp; call *%[function];"
                     "mov %%r12, %%rsp"
                     : "+D"(arguments), "+S"(context), "+d"(x), "+c"(y), "+a"(z)
                     : [function] "r"(function)
                     : "r8", "r9", "r10", "r11", "r12", "cc", "memory", EIGHT("k", 0, 1, 2, 3, 4, 5, 6, 7),
                       EIGHT("xmm", 0, 1, 2, 3, 4, 5, 6, 7), EIGHT("xmm", 8, 9, 10, 11, 12, 13, 14, 15),
                       EIGHT("xmm", 16, 17, 18, 19, 20, 21, 22, 23), EIGHT("xmm", 24, 25, 26, 27, 28, 29, 30, 31));
}
