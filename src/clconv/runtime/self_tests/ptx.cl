// Neighbouring lanes of a warp swap their numbers.
kernel void test(global int *verdicts) {
    const int thread = get_local_id(0);
    int other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1;" : "=r"(other) : "r"(thread));
    verdicts[thread] = other == (thread ^ 1);
}
