// What exponentials in float32 share.

#pragma once

#define LOG2_E 1.44269504f

// 2^f for f from -1/2 to 1/2, as a minimax polynomial.
#define EXP2_NEAR_ZERO(f) (1 + f * (0.693146946f + f * (0.240222582f + f * (0.0555083309f + f * (0.009671207f + f * 0.00132322858f)))))
