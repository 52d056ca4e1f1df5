// Reads and writes N elements that lie `step` apart, as acc1 to acc16.
// `lanes` is a constant: the most elements that one access may take. Only the first `count` are touched.
//
// Expects data_t, `load` and `store`, and for each width LOAD_RAW, FROM_RAW and STORE_WHOLE, from `vector_source`.

typedef acc1 raw1;
#define LOAD_RAW1 load
#define FROM_RAW1(v) (v)

inline acc1 get1(const global data_t *p, long step, int lanes) { return load(p); }
inline void put1(acc1 v, global data_t *p, long step, int lanes) { store(v, p); }
inline acc1 get_some1(const global data_t *p, long step, int lanes, int count) { return count > 0 ? load(p) : 0; }
inline void put_some1(acc1 v, global data_t *p, long step, int lanes, int count) { if (count > 0) store(v, p); }

#define DEFINE_ACCESS(N, HALF)                                                                           \
    inline acc##N get##N(const global data_t *p, long step, int lanes) {                                 \
        if (lanes >= N) return FROM_RAW##N(LOAD_RAW##N(p));                                              \
        return (acc##N)(get##HALF(p, step, lanes), get##HALF(p + HALF * step, step, lanes));             \
    }                                                                                                    \
    inline void put##N(acc##N v, global data_t *p, long step, int lanes) {                               \
        if (lanes >= N) {                                                                                \
            STORE_WHOLE##N(v, p);                                                                        \
        } else {                                                                                         \
            put##HALF(v.lo, p, step, lanes);                                                             \
            put##HALF(v.hi, p + HALF * step, step, lanes);                                               \
        }                                                                                                \
    }                                                                                                    \
    inline acc##N get_some##N(const global data_t *p, long step, int lanes, int count) {                 \
        if (count >= N) return get##N(p, step, lanes);                                                   \
        acc_t values[N];                                                                                 \
        _Pragma("unroll") for (int i = 0; i < N; i++) values[i] = i < count ? load(p + i * step) : 0;    \
        return vload##N(0, values);                                                                      \
    }                                                                                                    \
    inline void put_some##N(acc##N v, global data_t *p, long step, int lanes, int count) {               \
        if (count >= N) {                                                                                \
            put##N(v, p, step, lanes);                                                                   \
        } else {                                                                                         \
            acc_t values[N];                                                                             \
            vstore##N(v, 0, values);                                                                     \
            _Pragma("unroll") for (int i = 0; i < N; i++) if (i < count) store(values[i], p + i * step); \
        }                                                                                                \
    }

DEFINE_ACCESS(2, 1)
DEFINE_ACCESS(4, 2)
DEFINE_ACCESS(8, 4)
DEFINE_ACCESS(16, 8)
