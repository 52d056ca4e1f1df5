// The frame of a CPU kernel: vectors of the device's width, and a work-stealing loop over tasks.
//
// A launch has one work-item, a worker, for each core. Each has its own slab of scratch memory, which therefore stays
// in that core's cache. The tasks are cut into one contiguous stretch for each worker. A worker takes those of its own
// stretch in order, and then steals from the others'.
//
// Expects LANES, the accumulators in a vector register, and COUNTER_PITCH, from `worker_constants`.

#pragma once
#include "../unroll.cl"
#include "hints.cl"

#undef ROLLED
#define ROLLED _Pragma("nounroll")
#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define WIDE(name) JOIN(name, LANES)
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

// The type hint keeps Intel's compiler from vectorising across work-items. Without the width, LLVM splits vectors
// of 512 bits in two and runs out of registers.
#define WORKER kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(vector), min_vector_width(512))) void

typedef WIDE(acc) vector;
#define read_vector(p) WIDE(vload)(0, p)
#define write_vector(v, p) WIDE(vstore)(v, 0, p)

// The sum of a vector's lanes.
inline acc_t total2(acc2 v) { return v.lo + v.hi; }
inline acc_t total4(acc4 v) { return total2(v.lo + v.hi); }
inline acc_t total8(acc8 v) { return total4(v.lo + v.hi); }
inline acc_t total16(acc16 v) { return total8(v.lo + v.hi); }

#define LINE_BYTES 64
#define LINE (LINE_BYTES / (int)sizeof(data_t))

inline void fetch_run(const global data_t *p, long count) {
    ROLLED for (long i = 0; i < count; i += LINE) fetch_soon(p + i);
}

#define WORKER_MEMORY volatile global uint *counters, global acc_t *slabs, long slab_size
#define WORKER_PARAMETERS WORKER_MEMORY, uint tasks
#define OWN_SLAB (slabs + get_global_id(0) * slab_size)

// Counter 0 counts the workers that have finished. Each other one counts the tasks taken from one stretch.
#define COUNTER(index) (counters + (index) * COUNTER_PITCH)

// Takes the next task, or returns false. `emptied` counts the stretches found empty, and starts at 0. The last worker
// to run out of tasks resets the counters for the next launch.
inline bool take_task(volatile global uint *counters, uint tasks, uint *emptied, uint *task) {
    const uint workers = get_global_size(0);
    // Once any worker has finished, every stretch is empty.
    for (; *emptied < workers && !*COUNTER(0); ++*emptied) {
        const uint owner = (get_global_id(0) + *emptied) % workers;
        const uint first = (ulong)tasks * owner / workers, end = (ulong)tasks * (owner + 1) / workers;
        // Cores can share a line that they only read.
        if (*emptied && first + *COUNTER(owner + 1) >= end) continue;
        *task = first + atomic_inc(COUNTER(owner + 1));
        if (*task < end) return true;
    }
    if (atomic_inc(COUNTER(0)) == workers - 1)
        ROLLED for (uint i = 0; i <= workers; i++) *COUNTER(i) = 0;
    return false;
}

#define FOR_EACH_TASK(task) for (uint emptied = 0, task; take_task(counters, tasks, &emptied, &task);)
