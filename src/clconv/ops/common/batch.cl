// Several launches of one kernel as a single launch (horizontal fusion). Axis 1 of the grid picks the member. Along
// axis 0 its work-items have the ids that they would have alone, and the work-groups beyond its own count do nothing.
//
// `members` has a row for each: its count of work-groups, and then a word for each of its scalars and for the place of
// each of its tables, which follow the rows.
//
// Expects BATCH_ARRAYS, the parameters for the arrays of all members; BATCH_WORDS, the length of a row; and
// BATCH_CALL, which calls the kernel with the arguments of `member`, from its row `own`.

kernel void batch(BATCH_ARRAYS, const global ulong *restrict members) {
    const uint member = get_group_id(1);
    const global ulong *own = members + member * BATCH_WORDS;
    if (get_group_id(0) < own[0]) BATCH_CALL;
}
