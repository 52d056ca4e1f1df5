// Maxima and other ranks of any flat footprint. Expects padded.cl's macros, and WIDE_COUNTS: whether a window has more
// elements than a key can count.

#include "padded.cl"

// Each key of the table at `to` becomes the maximum of four in the table at `from`, which lie `step` apart.
KERNEL widen(global key *tables, index_t from, index_t to, index_t step, index_t count, index_t pieces) {
    const index_t rows = 1;
    OWN_PIECE(count);
    for (index_t i = first; i < end; i += APART) {
        const global key *p = tables + from + i;
        const keys near = higher(get_keys(p), get_keys(p + step));
        const keys far = higher(get_keys(p + 2 * step), get_keys(p + 3 * step));
        set_keys(higher(near, far), tables + to + i);
    }
}

KERNEL maximum(WINDOW_PARAMETERS) {
    FOR_EACH_STEP(i) {
        keys best[RUN];
        EACH(v) best[v] = get_keys(padded + i + offsets[0] + v * APART);
        for (int t = 1; t < taps; t++) {
            const global key *p = padded + i + offsets[t];
            EACH(v) best[v] = higher(best[v], get_keys(p + v * APART));
        }
        WRITE_STEP(i, best);
    }
}

// A vector's comparison gives -1 for true, so vectors count downwards. Oclgrind miscounts if it is subtracted.
#if KEYS == 1
typedef int counts;
#define counted(count, is_true) ((count) + (is_true))
#define is_at_most(count, limit) ((count) <= (limit))
#elif WIDE_COUNTS
typedef int counts __attribute__((ext_vector_type(KEYS)));
#define counted(count, is_true) ((count) + __builtin_convertvector(is_true, counts))
#define is_at_most(count, limit) __builtin_convertvector(-(count) <= (counts)(limit), keys)
#else
typedef unsigned_keys counts;
#define counted(count, is_true) ((count) + as_unsigned(is_true))
#define is_at_most(count, limit) (-(count) <= (counts)(unsigned_key)(limit))
#endif

// Radix selection: finds the result's bits from the highest down, each by counting the keys below a threshold. It
// skips the bits in which no window's keys differ, such as the top four of a 12-bit camera's.
KERNEL radix_select(WINDOW_PARAMETERS, int rank) {
    const unsigned_key sign = (unsigned_key)1 << (KEY_BITS - 1);
    FOR_EACH_STEP(i) {
        keys sample[RUN], found[RUN];
        keys any_differ = 0;
        EACH(v) sample[v] = get_keys(padded + i + offsets[0] + v * APART);
        for (int t = 1; t < taps; t++) {
            const global key *p = padded + i + offsets[t];
            EACH(v) any_differ |= sample[v] ^ get_keys(p + v * APART);
        }
#if KEYS == 1
        const unsigned_key varying = any_differ;
#else
        unsigned_key varying = 0;
        union { keys whole; key lanes[KEYS]; } differing;
        differing.whole = any_differ;
        ROLLED for (int lane = 0; lane < KEYS; lane++) varying |= differing.lanes[lane];
#endif
        // `found` starts as the least key, and toggling a bit raises it, even the sign.
        EACH(v) found[v] = all_keys(sign);
        ROLLED for (unsigned_key bit = sign; bit; bit >>= 1) {
            if (!(varying & bit)) {
                EACH(v) found[v] ^= (sample[v] ^ all_keys(sign)) & all_keys(bit);
                continue;
            }
            keys threshold[RUN];
            counts below[RUN];
            EACH(v) threshold[v] = found[v] ^ all_keys(bit), below[v] = 0;
            _Pragma("unroll 2") for (int t = 0; t < taps; t++) {
                const global key *p = padded + i + offsets[t];
                EACH(v) below[v] = counted(below[v], get_keys(p + v * APART) < threshold[v]);
            }
            EACH(v) found[v] = is_at_most(below[v], rank) ? threshold[v] : found[v];
        }
        WRITE_STEP(i, found);
    }
}
