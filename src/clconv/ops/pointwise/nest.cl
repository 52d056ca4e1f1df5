// Index arithmetic for a loop nest over several strided arrays. `table` has a row for each axis: its length, and
// each array's stride. Vectors of WIDTH elements lie along axis 0. A position in the nest is an offset for each
// array.
//
// `Nest.head` defines the counts ARRAYS and AXES, WIDTH, IS_CPU, KERNEL, offset_t, index_t, the kernel's PARAMETERS
// with the FIELDS and VALUES of `Arrays`, and BROADCAST and CONTIGUOUS: bit masks of the arrays whose stride along
// axis 0 is 0 and 1.

#pragma once
#include "../common/unroll.cl"

#define EACH_ARRAY(i) UNROLL for (int i = 0; i < ARRAYS; i++)

typedef struct { FIELDS const global offset_t *table; } Arrays;
#define ARRAYS_GIVEN {VALUES, table}

inline index_t length_of(const Arrays a, int axis) { return a.table[axis * (ARRAYS + 1)]; }
inline index_t vectors_of(const Arrays a) { return (length_of(a, 0) + WIDTH - 1) / WIDTH; }

inline offset_t stride(const Arrays a, int axis, int array) {
    if (axis == 0 && (BROADCAST | CONTIGUOUS) >> array & 1) return CONTIGUOUS >> array & 1;
    return a.table[axis * (ARRAYS + 1) + 1 + array];
}

// Whether a CPU writes the array with non-temporal stores. One more row of its table says so.
inline bool is_streamed(const Arrays a, int array) { return a.table[AXES * (ARRAYS + 1) + 1 + array]; }

// Where a vector starts. On a CPU the last one steps back to end with the axis. On a GPU, WIDTH divides the axis.
inline offset_t start_of(const Arrays a, index_t vector) {
    return IS_CPU ? min(vector * WIDTH, length_of(a, 0) - WIDTH) : vector * WIDTH;
}

// Advances a position by `steps` along `axis`. `fixed` has a bit for each array whose stride is known to be 0.
inline void move(const Arrays a, offset_t *to, const offset_t *from, int axis, offset_t steps, long fixed) {
    EACH_ARRAY(i) to[i] = from[i] + (fixed >> i & 1 ? 0 : steps * stride(a, axis, i));
}

// Unravels the flat `index` over the axes from `first` to before `end`, and advances `at` by it.
inline void locate(const Arrays a, offset_t *at, index_t index, int first, int end, long fixed) {
    UNROLL for (int axis = first; axis < end; axis++) {
        const index_t rest = axis + 1 < end ? index / length_of(a, axis) : 0;
        move(a, at, at, axis, index - rest * length_of(a, axis), fixed);
        index = rest;
    }
}
