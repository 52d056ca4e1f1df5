// A reduction goes over its terms once for each stage, and a stage may read what those before it stored, as softmax does.
// Each stage has its own
//
//     Totals      a vector for each of its reductions, with `nothing` and `merged`
//     evaluate    works out one term of them, without its first `skipped` lanes, and stores the pointwise results
//     finish      stores what follows from the totals. With ALONG_ROWS, axis 0 is reduced, so it folds their lanes first.

#define PASTE(name, stage) name##_##stage
#define OF_STAGE(name, stage) PASTE(name, stage)
#define Totals OF_STAGE(Totals, STAGE)
#define nothing OF_STAGE(nothing, STAGE)
#define merged OF_STAGE(merged, STAGE)
#define evaluate OF_STAGE(evaluate, STAGE)
#define finish OF_STAGE(finish, STAGE)
#define add_along_row OF_STAGE(add_along_row, STAGE)
#define add_rows OF_STAGE(add_rows, STAGE)
#define add_down_columns OF_STAGE(add_down_columns, STAGE)
#define run_stage OF_STAGE(run_stage, STAGE)
