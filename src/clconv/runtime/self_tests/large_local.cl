// Fills all of a large array, and reads it back from its far end.
#define WORDS (LOCAL_BYTES / 4)

kernel void test(global int *verdicts) {
    local int words[WORDS];
    const int thread = get_local_id(0);
    for (int i = thread; i < WORDS; i += THREADS) words[i] = i;
    barrier(CLK_LOCAL_MEM_FENCE);
    bool right = true;
    for (int i = WORDS - 1 - thread; i >= 0; i -= THREADS) right &= words[i] == i;
    verdicts[thread] = right;
}
