// Marks for a loop that must be unrolled, so that its arrays stay in registers, and for one that must not be.

#pragma once

#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
