// Four warps multiply A[row][k] = row by B[k][column] = column, with a GEMM K of 16.
kernel void test(global int *verdicts) {
    local ushort b[8][64] __attribute__((aligned(1024)));
    const int thread = get_local_id(0), lane = thread % 32;
    for (int i = thread; i < 512; i += THREADS) vstore_half((float)(i / 64), i, (local half *)b);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    barrier(CLK_LOCAL_MEM_FENCE);

    const float r = thread / 32 * 16 + lane / 4, c = lane % 4 * 2;
    const ulong matrix = ((uint)(size_t)b & 0x3FFFF) >> 4 | 1UL << 16 | 64UL << 32 | 1UL << 62;
    uint upper, lower;
    asm("cvt.rn.f16x2.f32 %0, %1, %1;" : "=r"(upper) : "f"(r));
    asm("cvt.rn.f16x2.f32 %0, %1, %1;" : "=r"(lower) : "f"(r + 8));
    float s0 = 0, s1 = 0, s2 = 0, s3 = 0;
    asm volatile("//sm_90a wgmma.fence.sync.aligned;\n"
                 "//sm_90a wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 "
                 "{%0, %1, %2, %3}, {%4, %5, %4, %5}, %6, 1, 1, 1, 0;\n"
                 "//sm_90a wgmma.commit_group.sync.aligned;\n"
                 "//sm_90a wgmma.wait_group.sync.aligned 0;"
                 : "+f"(s0), "+f"(s1), "+f"(s2), "+f"(s3) : "r"(upper), "r"(lower), "l"(matrix) : "memory");
    verdicts[thread] = s0 == 16 * r * c && s1 == 16 * r * (c + 1) && s2 == 16 * (r + 8) * c
                       && s3 == 16 * (r + 8) * (c + 1);
}
