// What subgroup.cl needs of a sub-group, from cl_khr_subgroups.

#include "../../../common/sub_groups.cl"

// One lane's value. All lanes ask for the same lane, so a broadcast serves, which AMD keeps in a scalar register.
inline float from_lane(float value, uint lane) { return sub_group_broadcast(value, lane); }

inline bool can_read_words(void) { return true; }

inline void read_words(float *words, const global float *rows, int lane, int count) {
    _Pragma("unroll") for (int i = 0; i < count; i++) words[i] = rows[i * THREADS + lane];
}
