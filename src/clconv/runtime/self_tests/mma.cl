// Each warp multiplies A[row][k] = row by B[k][column] = column, with a GEMM K of 16.
kernel void test(global int *verdicts) {
    local ushort a[16][16] __attribute__((aligned(16)));
    const int thread = get_local_id(0), lane = thread % 32;
    for (int i = thread; i < 256; i += THREADS) vstore_half((float)(i / 16), i, (local half *)a);
    barrier(CLK_LOCAL_MEM_FENCE);

    uint rows[4], column;
    float sums[4] = {0};
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(rows[0]), "=r"(rows[1]), "=r"(rows[2]), "=r"(rows[3])
                 : "r"((uint)(size_t)&a[lane % 16][lane / 16 * 8]) : "memory");
    asm("cvt.rn.f16x2.f32 %0, %1, %1;" : "=r"(column) : "f"((float)(lane / 4)));
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %8}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(column));
    const float r = lane / 4, c = lane % 4 * 2;
    verdicts[thread] = all(vload4(0, sums) == 16 * (float4)(r * c, r * (c + 1), (r + 8) * c, (r + 8) * (c + 1)));
}
