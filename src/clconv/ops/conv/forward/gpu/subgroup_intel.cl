// What subgroup.cl needs of a sub-group, from cl_intel_subgroups.

inline float from_lane(float value, uint lane) { return intel_sub_group_shuffle(value, lane); }

// A block read is undefined in a partial sub-group.
inline bool can_read_words(void) { return get_sub_group_size() == get_max_sub_group_size(); }

// words[i] = rows[i * THREADS + lane]. The words of one block lie a sub-group apart, so a block can hold several
// only where the sub-group is known to be the whole work-group.
inline void read_words(float *words, const global float *rows, int lane, int count) {
    const global uint *p = (const global uint *)rows + (IS_SIZE_FIXED ? 0 : get_sub_group_id() * get_max_sub_group_size());
    const int in_eights = IS_SIZE_FIXED ? count / 8 * 8 : 0;
    const int in_fours = IS_SIZE_FIXED ? count / 4 * 4 : 0, in_twos = IS_SIZE_FIXED ? count / 2 * 2 : 0;
    _Pragma("unroll") for (int i = 0; i < in_eights; i += 8)
        vstore8(as_float8(intel_sub_group_block_read8(p + i * THREADS)), 0, words + i);
    if (in_fours > in_eights)
        vstore4(as_float4(intel_sub_group_block_read4(p + in_eights * THREADS)), 0, words + in_eights);
    if (in_twos > in_fours)
        vstore2(as_float2(intel_sub_group_block_read2(p + in_fours * THREADS)), 0, words + in_fours);
    _Pragma("unroll") for (int i = in_twos; i < count; i++)
        words[i] = as_float(intel_sub_group_block_read(p + i * THREADS));
}
