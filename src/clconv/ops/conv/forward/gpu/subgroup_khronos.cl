// What subgroup.cl needs of a sub-group, from cl_khr_subgroups.

#pragma OPENCL EXTENSION cl_khr_subgroups : enable

// AMD's and Arm's compilers declare these only from OpenCL C 2.0 on, and a program is 1.2 unless it asks.
#if __OPENCL_C_VERSION__ < 200 && !defined(cl_intel_subgroups)
uint __attribute__((overloadable)) get_sub_group_size(void);
uint __attribute__((overloadable)) get_max_sub_group_size(void);
uint __attribute__((overloadable)) get_sub_group_id(void);
uint __attribute__((overloadable)) get_sub_group_local_id(void);
float __attribute__((overloadable, convergent)) sub_group_broadcast(float value, uint lane);
#endif

// One lane's value. All lanes ask for the same lane, so a broadcast serves, which AMD keeps in a scalar register.
inline float from_lane(float value, uint lane) { return sub_group_broadcast(value, lane); }

inline bool can_read_words(void) { return true; }

inline void read_words(float *words, const global float *rows, int lane, int count) {
    _Pragma("unroll") for (int i = 0; i < count; i++) words[i] = rows[i * THREADS + lane];
}
