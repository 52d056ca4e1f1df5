// What AMD's units share. Its drivers compile with clang, whose builtins take vectors of halves.

#pragma once
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#include "unit.cl"

#define UNIT_KERNEL

inline uint chunk_at(uint row, uint chunk, uint rows) { return swizzled_chunk(row, chunk); }
