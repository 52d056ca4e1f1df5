// A team of threads that runs the work-groups of PoCL's kernels, as an OpenMP team runs a loop. PoCL only compiles
// this code: Python's threads call it.
//
// The caller is the leader, of rank 0. It runs a job's steps, which are launches, in order. For each it cuts the
// work-groups into one stretch for each member that the step can use. A member takes those of its own stretch, and then
// steals from the others'. The leader waits for work-groups that were taken, and never for a member. So a member that
// is asleep, late or was never started costs only time.
//
// A thread that waits spins. After `patience` it offers its core to other threads, and after `linger` it sleeps. If
// another thread does take the core, it counts as crowded for a while, and then sleeps right after `patience`.

#include "system.cl"

#define MASK_WORDS 16

// The layouts of Step, Member and Team are repeated in records.py.
typedef struct {
    ulong function, arguments;
    ulong work;         // the ticks that its work-groups took together in recent runs, or 0 before the first
    ulong context[21];  // PoCL's `pocl_context`, which starts with the number of work-groups along each axis
} Step;

// A member puts itself to sleep. The leader marks it as wanted, and whoever marks it as waking must wake it.
enum { AWAKE, ASLEEP, WANTED, WAKING };

typedef struct {
    ulong stretch;  // the work-groups that are left: the first in the low half, and the end in the high half
    uint state, calls;  // `calls` counts the stretches that it was given
    ulong thread;  // its id. The leader's is 0, which to the system means the caller.
    ulong crowded_until, is_pinned, padding[11];
    ulong mask[MASK_WORDS];  // while it is pinned, the affinity that it goes back to
    ulong is_chosen, leaders_padding[15];  // only the leader uses this
} Member;

// What different threads write is 128 bytes apart, against false sharing.
typedef struct {
    ulong size, pins, share, waking_share, patience, linger, gap, crowding, padding[8];
    // The step has `width` members, whose ranks are below `span`.
    ulong step, width, span, leader_cpu, recent_work, last_end, step_padding[10];
    // The step's unfinished work-groups in the low half, and the others' time in the high half, in units of TICK_UNIT.
    ulong progress, leader_sleeps, progress_padding[14];
    Member members[];
} Team;

typedef volatile global Team *SharedTeam;
typedef volatile global Member *SharedMember;

#define TICK_UNIT 64
// More than any team can use. Longer times are cut to this, so that their sums do not overflow.
#define PLENTY_OF_WORK (1UL << 26)

inline bool is_empty(ulong stretch) { return (uint)stretch >= stretch >> 32; }

// Runs what is left of a member's stretch, a quarter at a time. A thief takes from the end.
//
// The step is read only after a part has been taken. It cannot change from then until that part is reported.
APART void run_stretch(SharedTeam team, SharedMember owner, bool is_thief) {
    ulong done = 0, began = 0;
    for (ulong stretch; !is_empty(stretch = owner->stretch);) {
        const ulong first = (uint)stretch, end = stretch >> 32, count = (end - first + 3) / 4;
        if (!__sync_bool_compare_and_swap(&owner->stretch, stretch, is_thief ? stretch - (count << 32) : stretch + count))
            continue;
        if (!done) began = ticks();
        const global Step *step = (const global Step *)team->step;
        const uint across = step->context[0], down = step->context[1], start = is_thief ? end - count : first;
        for (uint group = start, x = start % across, y = start / across % down, z = start / across / down;
             group < start + count; group++) {
            call_work_group(step->function, step->arguments, (ulong)step->context, x, y, z);
            if (++x == across) x = 0, y++;
            if (y == down) y = 0, z++;
        }
        done += count;
    }
    if (!done) return;
    const ulong time = min(ticks() - began, PLENTY_OF_WORK) / TICK_UNIT;
    if ((uint)__sync_fetch_and_add(&team->progress, (time << 32) - done) == done && team->leader_sleeps)
        system_call(FUTEX, (ulong)&team->progress, FUTEX_WAKE_PRIVATE, 1);
}

// One member's part in a step. It stops stealing when the next step has work for it.
APART void take_part(SharedTeam team, uint rank) {
    SharedMember self = team->members + rank;
    run_stretch(team, self, false);
    const uint span = team->span;
    for (uint next = 1; next < span && rank < span && is_empty(self->stretch); next++) {
        SharedMember other = team->members + (rank + next < span ? rank + next : rank + next - span);
        if (!is_empty(other->stretch)) run_stretch(team, other, true);
    }
}

// Confines a sleeping member to its home: of the CPUs in its mask, every `size`-th, from `rank` places after the
// leader's. In a virtual machine Linux takes idle CPUs for busy, and would wake several members on one.
APART void pin(SharedTeam team, uint rank) {
    SharedMember member = team->members + rank;
    const long bytes = system_call(GET_AFFINITY, member->thread, sizeof member->mask, (ulong)member->mask);
    if (bytes <= 0) return;
    const uint size = team->size, leader_cpu = team->leader_cpu;
    uint place = 0, home_place = rank;
    for (uint cpu = 0; cpu < leader_cpu && cpu < bytes * 8; cpu++) home_place += member->mask[cpu / 64] >> cpu % 64 & 1;
    ulong home[MASK_WORDS];
    for (uint word = 0; word < bytes / 8; word++) {
        home[word] = 0;
        for (ulong left = member->mask[word]; left; left &= left - 1)
            if (place++ % size == home_place % size) home[word] |= left & -left;
    }
    member->is_pinned = system_call(SET_AFFINITY, member->thread, bytes, (ulong)home) == 0;
}

// Once awake, a thread is free again, so that the scheduler can move it away from another process.
APART void unpin(SharedMember self) {
    if (self->is_pinned) system_call(SET_AFFINITY, 0, sizeof self->mask, (ulong)self->mask);
    self->is_pinned = false;
}

// Wakes the sleepers that have a stretch. Each that wakes helps with the rest.
APART void wake_members(SharedTeam team) {
    for (uint rank = 1; rank < team->span; rank++) {
        SharedMember member = team->members + rank;
        if (member->state != WANTED || !__sync_bool_compare_and_swap(&member->state, WANTED, WAKING)) continue;
        // On two cores that others use too, a fixed home may be the busier one, so the scheduler chooses better.
        if (team->pins && (team->size > 2 || ticks() > member->crowded_until)) pin(team, rank);
        member->state = AWAKE;
        system_call(FUTEX, (ulong)&member->state, FUTEX_WAKE_PRIVATE, 1);
    }
}

// Spins until `*word` is not `value`, and returns false if the thread should sleep instead. A long gap between two
// rounds shows that another thread wants the core.
APART bool spin_while(SharedTeam team, SharedMember self, volatile global uint *word, uint value, ulong longest) {
    for (ulong since = ticks(), last = since;; spin_hint()) {
        const ulong now = ticks();
        if (now - last > team->gap) self->crowded_until = now + team->crowding;
        last = now;
        if (*word != value) return true;
        if (now - since < team->patience) continue;
        if (now - since > longest || now < self->crowded_until) return false;
        system_call(SCHED_YIELD, 0, 0, 0);
    }
}

APART void serve(SharedTeam team, uint rank) {
    SharedMember self = team->members + rank;
    self->thread = system_call(GETTID, 0, 0, 0);
    swap_float_mode(DEFAULT_FLOAT_MODE);
    while (team->size) {
        self->state = ASLEEP;
        for (uint state; (state = self->state) != AWAKE;) system_call(FUTEX, (ulong)&self->state, FUTEX_WAIT_PRIVATE, state);
        unpin(self);
        wake_members(team);
        for (bool is_called = true; is_called;) {
            const uint calls = self->calls;
            take_part(team, rank);
            is_called = spin_while(team, self, &self->calls, calls, team->linger);
        }
    }
}

// Waits until the work-groups that others have taken are done.
APART void await_step(SharedTeam team, ulong longest) {
    SharedMember self = team->members;
    volatile global uint *unfinished = (volatile global uint *)&team->progress;
    for (uint left; (left = *unfinished);) {
        if (spin_while(team, self, unfinished, left, longest)) continue;
        system_call(GETCPU, (ulong)&team->leader_cpu, 0, 0);
        if (team->pins && ticks() > self->crowded_until) pin(team, 0);
        __sync_lock_test_and_set(&team->leader_sleeps, true);
        while ((left = *unfinished)) system_call(FUTEX, (ulong)unfinished, FUTEX_WAIT_PRIVATE, left);
        team->leader_sleeps = false;
        unpin(self);
    }
}

APART void lead_step(SharedTeam team, global Step *step) {
    const ulong groups = step->context[0] * step->context[1] * step->context[2];
    const ulong expected = step->work ?: PLENTY_OF_WORK, now = ticks();
    // Each member must get its `share` of the step. Waking one takes a larger share: of all the recent work, or of this
    // step alone if the member is crowded, as it then sleeps again at once.
    const uint most = min(expected / team->share, groups);
    uint width = 1, span = 1;
    bool has_sleepers = false, is_crowded = false;
    for (; span < team->size && width < most; span++) {
        SharedMember member = team->members + span;
        const bool sleeps = member->state == ASLEEP, shares_core = now < member->crowded_until;
        const ulong work = shares_core ? expected : sleeps ? team->recent_work : ULONG_MAX;
        const bool is_chosen = work / team->waking_share > width;
        member->is_chosen = is_chosen;
        width += is_chosen, has_sleepers |= is_chosen && sleeps, is_crowded |= is_chosen && shares_core;
    }

    if (has_sleepers) system_call(GETCPU, (ulong)&team->leader_cpu, 0, 0);
    team->step = (ulong)step, team->width = width, team->span = span, team->progress = groups;
    keep_order();
    for (uint rank = 0, part = 0; rank < span; rank++) {
        SharedMember member = team->members + rank;
        if (rank && !member->is_chosen) continue;
        member->stretch = groups * (part + 1) / width << 32 | groups * part / width;
        member->calls++, part++;
        if (has_sleepers && member->state == ASLEEP) member->state = WANTED;
    }
    if (has_sleepers) wake_members(team);
    take_part(team, 0);
    await_step(team, is_crowded ? 0 : team->linger);

    // The estimate rises slowly, since a run that was interrupted says little.
    const ulong work = clamp((team->progress >> 32) * TICK_UNIT, 1UL, PLENTY_OF_WORK);
    step->work = !step->work || work < step->work ? work : (3 * step->work + min(work, 4 * step->work)) / 4;
}

APART void lead(SharedTeam team, global Step *steps, uint count) {
    const uint mode = swap_float_mode(DEFAULT_FLOAT_MODE);
    ulong work = ticks() - team->last_end < team->linger ? team->recent_work : 0;
    for (uint i = 0; i < count; i++) work += steps[i].work ?: PLENTY_OF_WORK;
    team->recent_work = work;
    for (uint i = 0; i < count; i++) lead_step(team, steps + i);
    team->last_end = ticks();
    swap_float_mode(mode);
}

// Rank 0 runs the steps. Any other rank serves for ever.
kernel void join_team(ulong team, ulong rank, ulong steps, ulong count) {
    if (rank) serve((SharedTeam)team, rank);
    else if (count) lead((SharedTeam)team, (global Step *)steps, count);
}

// Each work-item reports what it sees: where `buffer` and this code lie, and its own place in the launch.
kernel void report(global ulong *reports, const global uchar *buffer) {
    const size_t item = (get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id(0);
    reports[3 * item] = (ulong)buffer;
    reports[3 * item + 1] = code_address();
    reports[3 * item + 2] += item + 1;
}
