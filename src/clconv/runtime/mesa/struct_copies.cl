// Before Mesa 26.2, the pass that removes dead stores (nir_opt_dead_write_vars) does not count a copy of a struct as a
// read of it. So once a loop that fills and copies a struct is unrolled, all rounds but the last copy garbage.
//
// That pass works within one basic block. So each round of every loop gets a branch that is never taken. Mesa
// evaluates arithmetic on pointers only after it has turned the copies into loads, and then removes the branch.

inline bool mesa_end_block(void) {
    size_t one = 1;
    if ((size_t)((private char *)one + 1) != 2) *(volatile global int *)one = 0;
    return false;
}
#define for(...) for (__VA_ARGS__) if (mesa_end_block()) {} else
#define while(...) while (mesa_end_block(), (__VA_ARGS__))

#line 1
