// Declares the sub-group functions that kernels use. AMD's, Arm's and Mesa's compilers do so only from OpenCL C 2.0 on,
// and a program is 1.2 unless it asks.

#pragma once
#pragma OPENCL EXTENSION cl_khr_subgroups : enable

#if __OPENCL_C_VERSION__ < 200 && !defined(cl_intel_subgroups)
uint __attribute__((overloadable)) get_sub_group_size(void);
uint __attribute__((overloadable)) get_max_sub_group_size(void);
uint __attribute__((overloadable)) get_num_sub_groups(void);
uint __attribute__((overloadable)) get_sub_group_id(void);
uint __attribute__((overloadable)) get_sub_group_local_id(void);
float __attribute__((overloadable, convergent)) sub_group_broadcast(float value, uint lane);
float __attribute__((overloadable, convergent)) sub_group_shuffle(float value, uint lane);
float __attribute__((overloadable, convergent)) sub_group_shuffle_up(float value, uint lanes);
float __attribute__((overloadable, convergent)) sub_group_shuffle_down(float value, uint lanes);
#endif
