// A reduction goes over its terms once for each stage, and a stage may read what those before it stored, as softmax does.
// Each stage has its own
//
//     Totals      the accumulators of its reductions, which start as `nothing`
//     evaluate    works out one `Term` of them, without its first `skipped` lanes, and stores the pointwise results
//     added       adds one term to totals that hold `n`, each of which skipped the same lanes
//     merged      combines any two totals, which costs more where they are moments
//     Folded      the totals once `folded` has combined their lanes, which it does with ALONG_ROWS, where axis 0 is
//                 reduced. `merged_folded` combines two.
//     finish      stores what follows from them
//     put_totals  on a GPU, stores `Folded` totals in local memory as TOTAL_WORDS of type `Word`. `get_totals` reads them.
//     put_partial the same in global memory, if the kernel MERGES_SPLITS; and `get_partial`
//     finish_lane in such a kernel, `finish` for one lane of totals that `put_totals` has stored, unless ALONG_ROWS
//     shuffled    on a GPU, the totals of the work-item whose number differs in the given bits, if SHUFFLED_LANES > 1
//
// Terms are added in blocks of BLOCK, which are then merged. So the rounding error of a sum hardly grows with its length.
//
// Expects nest.cl's macros, BLOCK, ALONG_ROWS, FIRST_KEPT (the first axis after 0 that is not reduced), FIXED (a bit
// mask of the arrays that are broadcast along the reduced axes), and STAGE, which the macros below append to each
// name.

#pragma once
#include "nest.cl"

#define PASTE(name, stage) name##_##stage
#define OF_STAGE(name, stage) PASTE(name, stage)
#define Totals OF_STAGE(Totals, STAGE)
#define Term OF_STAGE(Term, STAGE)
#define nothing OF_STAGE(nothing, STAGE)
#define added OF_STAGE(added, STAGE)
#define Folded OF_STAGE(Folded, STAGE)
#define folded OF_STAGE(folded, STAGE)
#define merged_folded OF_STAGE(merged_folded, STAGE)
#define merged OF_STAGE(merged, STAGE)
#define Word OF_STAGE(Word, STAGE)
#define TOTAL_WORDS OF_STAGE(TOTAL_WORDS, STAGE)
#define put_totals OF_STAGE(put_totals, STAGE)
#define get_totals OF_STAGE(get_totals, STAGE)
#define finish_lane OF_STAGE(finish_lane, STAGE)
#define put_partial OF_STAGE(put_partial, STAGE)
#define get_partial OF_STAGE(get_partial, STAGE)
#define reduced_as_tree OF_STAGE(reduced_as_tree, STAGE)
#define shuffled OF_STAGE(shuffled, STAGE)
#define evaluate OF_STAGE(evaluate, STAGE)
#define term_at OF_STAGE(term_at, STAGE)
#define finish OF_STAGE(finish, STAGE)
#define add_along_rows OF_STAGE(add_along_rows, STAGE)
#define carry OF_STAGE(carry, STAGE)
#define add_rows OF_STAGE(add_rows, STAGE)
#define add_down_columns OF_STAGE(add_down_columns, STAGE)
#define run_stage OF_STAGE(run_stage, STAGE)
