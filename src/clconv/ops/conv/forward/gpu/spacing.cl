// The first of a block's `length` outputs along one axis, when they lie `gap` apart and blocks interleave.

#pragma once

inline int spaced_start(uint block, int length, int gap) { return block / gap * gap * length + block % gap; }
