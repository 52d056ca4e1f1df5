// Transforms weights and packs them as [group][chunk][product][block of the chunk][segment][input channel][BLOCK channels].
// A term is one input channel of one segment. A work-item owns as many neighbouring terms of one block as fill a `Run`,
// so it writes whole cache lines. tiles.cl describes the segments, their `phases` and the products.
//
// `matrices` holds the weight transforms along the planes, the rows and the columns, one after another.
//
// Expects MAX_TAPS and MAX_LINES, for one segment; RUN_VECTORS; and LANES, `vector`, `half_vector` and `load_vector`.

#include "../../../common/unroll.cl"
#include "../../packing.cl"
#include "../../../common/cpu/hints.cl"

#define EACH_VECTOR UNROLL for (int v = 0; v < RUN_VECTORS; v++)
#define EACH(i, count) _Pragma("nounroll") for (int i = 0; i < (count); i++)

typedef struct { vector vectors[RUN_VECTORS]; } Run;

// One row of a transform: the sum of `count` runs, each times its factor.
inline void combine(vector sum[RUN_VECTORS], const global acc_t *factors, int count, const Run *runs) {
    vector acc[RUN_VECTORS];
    EACH_VECTOR acc[v] = factors[0] * runs[0].vectors[v];
    _Pragma("nounroll") for (int i = 1; i < count; i++) EACH_VECTOR acc[v] += factors[i] * runs[i].vectors[v];
    EACH_VECTOR sum[v] = acc[v];
}

// Copies one tap of `count` output channels that lie `step` apart, and prefetches the weights `ahead` of them.
inline void gather(acc_t *to, const global data_t *from, long step, int count, long ahead) {
    int k = 0;
    if (step == 1) _Pragma("nounroll") for (; k + LANES <= count; k += LANES) *(vector *)(to + k) = load_vector(from + k);
    _Pragma("unroll 4") for (; k < count; k++) to[k] = load(from + k * step);
    if (ahead) _Pragma("nounroll") for (k = 0; k < count; k += step == 1 ? LANES : 1) fetch_soon(from + k * step + ahead);
}

inline void put(global vector *to, const vector run[RUN_VECTORS], int count, bool streams) {
    // In halves, since a compiler would merge two stores that differ only in a hint.
    if (streams) {
        EACH_VECTOR if (v < count) {
            store_streaming(run[v].lo, (global half_vector *)(to + v));
            store_streaming(run[v].hi, (global half_vector *)(to + v) + 1);
        }
    } else {
        EACH_VECTOR if (v < count) to[v] = run[v];
    }
}

kernel __attribute__((vec_type_hint(vector), min_vector_width(512)))
void pack(global vector *packed, WEIGHT_PARAMETERS, long tasks, int vectors, int chunk_blocks, int segments_d, int segments_w,
          int phases, int products_d, int products_h, int products_w, int streams, const global acc_t *matrices) {
    const Weights weights = WEIGHTS;
    const long task = get_global_id(0);
    if (task >= tasks) return;
    const int block = vectors * LANES, blocks = (out_c + block - 1) / block, terms = segments_d * phases * segments_w * in_c;
    const int together = RUN_VECTORS / vectors, runs = (terms + together - 1) / together;
    const int first_term = task % runs * together, own_terms = min(terms - first_term, together);
    const int own = task / runs % blocks, group = task / runs / blocks, first = own - own % chunk_blocks;
    const long product_pitch = (long)min(chunk_blocks, blocks - first) * terms * vectors;
    packed += ((((long)group * blocks + first) * products_d * products_h * products_w + own - first) * terms + first_term) * vectors;

    const int height = (taps_h + phases - 1) / phases, width = (taps_w + segments_w - 1) / segments_w;
    const int planes = tap_lines / taps_h / segments_d, lines = planes * height, present = min(out_c - own * block, block);
    Run taps[MAX_TAPS], along_lines[MAX_LINES], along_planes[MAX_LINES];
    EACH(i, lines * width) EACH_VECTOR taps[i].vectors[v] = 0;
    EACH(t, own_terms) {
        const int segment = (first_term + t) / in_c, c = (first_term + t) % in_c, across = segment % segments_w;
        const int first_line = segment / segments_w * (phases > 1 ? 1 : lines);
        // The last segment of a line overlaps the one before. It has zeros for the taps that they share.
        const int first_own = phases > 1 ? across : across * width, first_tap = phases > 1 ? across : min(first_own, taps_w - width);
        EACH(i, lines) {
            const int r = first_line + i * phases;
            const global data_t *line = weight_address(weights, group, own * block, c, r, 0);
            EACH(j, width) {
                const int s = first_tap + j * phases;
                if (r < tap_lines && s >= first_own && s < taps_w)
                    gather((acc_t *)(taps + i * width + j) + t * block, line + s * w_s, w_k, present,
                           (i * width + j) % 16 ? 0 : 2 * together * w_c);
            }
        }
    }

    const global acc_t *along_d = matrices, *along_h = along_d + products_d * planes, *along_w = along_h + products_h * height;
    EACH(j, products_w) {
        EACH(r, lines) combine(along_lines[r].vectors, along_w + j * width, width, taps + r * width);
        EACH(i, products_h) {
            EACH(q, planes) combine(along_planes[q].vectors, along_h + i * height, height, along_lines + q * height);
            EACH(q, products_d) {
                vector product[RUN_VECTORS];
                combine(product, along_d + q * planes, planes, along_planes);
                put(packed, product, own_terms * vectors, streams);
                packed += product_pitch;
            }
        }
    }
}
