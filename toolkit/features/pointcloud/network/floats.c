/* PTv3's attention, sparse convolution and neighbour search, for a CPU.
 *
 * PyTorch's attention is slow on heads of 16 channels, and its convolution has to copy every
 * pair of voxels twice. Each sum here has a fixed order, whatever the threads.
 */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* A tile of sums stays in registers: CONV_ROWS x 2 vectors, or 4 x QUERY_VECTORS. */
#if defined(__AVX512F__)
#include <immintrin.h>
const char path[] = "AVX-512";
enum { LANES = 16, CONV_ROWS = 8, QUERY_VECTORS = 4 };
#define LARGER _mm512_max_ps
#elif defined(__AVX2__)
#include <immintrin.h>
const char path[] = "AVX2";
enum { LANES = 8, CONV_ROWS = 6, QUERY_VECTORS = 3 };
#define LARGER _mm256_max_ps
#else
const char path[] = "portable";
enum { LANES = 4, CONV_ROWS = 6, QUERY_VECTORS = 3 };
#define LARGER(a, b) (Floats)(((a) > (b) & (Ints)(a)) | (~((a) > (b)) & (Ints)(b)))
#endif

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(4)));

/* With bfloat16, the 32 bits of a float hold two neighbouring inputs. */
#if defined(__AVX512BF16__)
const int has_bfloat16 = 1;
#define ADD_PAIRS(sum, a, b) (Floats)_mm512_dpbf16_ps(sum, (__m512bh)(a), (__m512bh)(b))
#else
const int has_bfloat16 = 0;
#define ADD_PAIRS(sum, a, b) (sum)
#endif

#if defined(_OPENMP)
const int threaded = 1;
#else
const int threaded = 0;
#endif

enum { PANEL = 2 * LANES, VOXELS = 256, QUERIES = QUERY_VECTORS * LANES, KEYS = 64 };
const int panel = PANEL;

#define INLINE static inline __attribute__((always_inline))
#define EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE Floats all(float x) { return x - (Floats){0}; }

/* sums[r][v] += a[r][k * step] * b[k][v], over all k. `rows`, `vectors` and `paired` are constants. */
INLINE void product(int rows, int vectors, int paired, Floats *sums, const float **a, int64_t step,
                    const Floats *b, int64_t depth) {
    for (int64_t k = 0; k < depth; k++, b += vectors)
        EACH(r, rows) {
            Floats x = all(a[r][k * step]), *sum = sums + r * vectors;
            EACH(v, vectors) sum[v] = paired ? ADD_PAIRS(sum[v], x, b[v]) : sum[v] + x * b[v];
        }
}

/* Adds one tap's products to the sums of `count` voxels. */
INLINE void add_tap(int paired, Floats (*sums)[2], const float *x, const int32_t *near, int count,
                    const Floats *weights, int64_t inputs) {
    int voxels[VOXELS + 1], found = 0;
    for (int voxel = 0; voxel < count; voxel++) {
        voxels[found] = voxel;
        found += near[voxel] >= 0;
    }
    for (int at = 0; at < found; at += CONV_ROWS) {
        const float *rows[CONV_ROWS];
        Floats tile[CONV_ROWS * 2] = {0};
        EACH(r, CONV_ROWS) rows[r] = x + near[voxels[least(at + r, found - 1)]] * inputs;
        product(CONV_ROWS, 2, paired, tile, rows, 1, weights, inputs);
        EACH(r, CONV_ROWS) if (at + r < found) EACH(v, 2) sums[voxels[at + r]][v] += tile[2 * r + v];
    }
}

/* `table` is (taps, voxels), `weights` (panels, taps, inputs, PANEL) and `bias` (panels, PANEL). */
int convolve(const float *x, const int32_t *table, const Floats *weights, const Floats *bias, float *y,
             int64_t voxels, int64_t taps, int64_t inputs, int64_t outputs, int64_t paired,
             int64_t threads) {
    int64_t panels = (outputs + PANEL - 1) / PANEL, blocks = (voxels + VOXELS - 1) / VOXELS;
    int64_t size = (voxels + blocks - 1) / blocks;
#pragma omp parallel for num_threads(threads) schedule(dynamic)
    for (int64_t task = 0; task < blocks * panels; task++) {
        int64_t first = task / panels * size, at = task % panels, count = least(size, voxels - first);
        Floats sums[VOXELS][2] __attribute__((aligned(64)));
        for (int voxel = 0; voxel < count; voxel++) EACH(v, 2) sums[voxel][v] = bias[2 * at + v];
        for (int64_t tap = 0; tap < taps; tap++) {
            const int32_t *near = table + tap * voxels + first;
            const Floats *own = weights + (at * taps + tap) * inputs * 2;
            if (has_bfloat16 && paired) add_tap(1, sums, x, near, count, own, inputs);
            else add_tap(0, sums, x, near, count, own, inputs);
        }
        for (int voxel = 0; voxel < count; voxel++)
            memcpy(y + (first + voxel) * outputs + at * PANEL, sums[voxel],
                   least(PANEL, outputs - at * PANEL) * sizeof(float));
    }
    return 0;
}

/* 2^x for x <= 0, within 2e-7 of it. NaN stays NaN. The floor keeps products from being denormal. */
INLINE Floats power_of_two(Floats x) {
    const float rounder = 0x1.8p23f + 127; /* leaves the biased exponent in the lowest bits */
    x = LARGER(all(-80), x);
    Floats whole = x + rounder, f = x - (whole - rounder);
    Floats near = 1 + f * (0.693146978f + f * (0.240222421f + f * (0.0555073375f + f * (0.00967151305f + f * 0.00132647273f))));
    return near * (Floats)((Ints)whole << 23);
}

/* Attends from QUERIES queries, one in each lane, with a softmax that is kept up as keys come. */
INLINE void attend_queries(const Floats *q, const float *k, const float *v, Floats *out, int64_t length,
                           int64_t width) {
    enum { V = QUERY_VECTORS };
    Floats scores[KEYS * V] __attribute__((aligned(64))), top[V], total[V] = {0};
    EACH(i, V) top[i] = all(-INFINITY);
    memset(out, 0, (width + 3) * V * sizeof(Floats));
    for (int64_t first = 0; first < length; first += KEYS) {
        int64_t keys = least(KEYS, length - first);
        Floats shrink[V];
        const float *rows[4];
        EACH(i, V) shrink[i] = top[i];
        for (int64_t key = 0; key < keys; key += 4) {
            Floats tile[4 * V] = {0};
            EACH(r, 4) rows[r] = k + (first + least(key + r, keys - 1)) * width;
            product(4, V, 0, tile, rows, 1, q, width);
            EACH(i, 4 * V) scores[key * V + i] = tile[i];
            EACH(i, 4 * V) top[i % V] = LARGER(tile[i], top[i % V]);
        }
        EACH(i, V) total[i] *= shrink[i] = power_of_two(shrink[i] - top[i]);
        for (int64_t key = 0; key < keys; key++)
            EACH(i, V) total[i] += scores[key * V + i] = power_of_two(scores[key * V + i] - top[i]);
        for (int64_t channel = 0; channel < width; channel += 4) {
            Floats tile[4 * V];
            EACH(i, 4 * V) tile[i] = out[channel * V + i] * shrink[i % V];
            EACH(r, 4) rows[r] = v + first * width + least(channel + r, width - 1);
            product(4, V, 0, tile, rows, width, scores, keys);
            EACH(i, 4 * V) out[channel * V + i] = tile[i];
        }
    }
    for (int64_t i = 0; i < width * V; i++) out[i] /= total[i % V];
}

/* `qkv` is (voxels, 3, heads, width), `rows` (patches, length) and `y` (patches, length, heads, width). */
int attend(const float *qkv, const int64_t *rows, float *y, int64_t patches, int64_t length,
           int64_t heads, int64_t width, float scale, int64_t threads) {
    int64_t channels = heads * width, floats = (2 * width + 3) * QUERIES + 2 * length * width;
    int failed = 0;
#pragma omp parallel for num_threads(threads) schedule(dynamic) reduction(| : failed)
    for (int64_t task = 0; task < patches * heads; task++) {
        const int64_t *own = rows + task / heads * length;
        const float *head = qkv + task % heads * width;
        float *target = y + task / heads * length * channels + task % heads * width;
        float *q = aligned_alloc(64, (floats + 15) / 16 * 64);
        if (!q) {
            failed = 1;
            continue;
        }
        float *out = q + width * QUERIES, *k = out + (width + 3) * QUERIES, *v = k + length * width;
        for (int64_t key = 0; key < length; key++) {
            memcpy(k + key * width, head + (3 * own[key] + 1) * channels, width * sizeof(float));
            memcpy(v + key * width, head + (3 * own[key] + 2) * channels, width * sizeof(float));
        }
        for (int64_t first = 0; first < length; first += QUERIES) {
            int64_t count = least(QUERIES, length - first);
            for (int lane = 0; lane < QUERIES; lane++) {
                const float *query = head + 3 * own[first + least(lane, count - 1)] * channels;
                for (int64_t c = 0; c < width; c++) q[c * QUERIES + lane] = query[c] * (scale * (float)M_LOG2E);
            }
            attend_queries((Floats *)q, k, v, (Floats *)out, length, width);
            for (int lane = 0; lane < count; lane++)
                for (int64_t c = 0; c < width; c++) target[(first + lane) * channels + c] = out[c * QUERIES + lane];
        }
        free(q);
    }
    return failed;
}

/* Fills `table`, (size^3, voxels), with the row at each tap, or -1. `keys` number the cells of a cube
 * of that `side`, and `ordered` has them ascending, with the largest number there is at its end.
 * So the keys at one offset ascend too, and one pass over both finds them all. */
int find_neighbours(const int64_t *ordered, const int64_t *rows, int32_t *table, int64_t voxels,
                    int64_t side, int64_t size, int64_t threads) {
#pragma omp parallel for num_threads(threads)
    for (int64_t line = 0; line < size * size; line++) {
        int64_t reach = size / 2, at = 0;
        int64_t offset = ((line / size - reach) * side + line % size - reach) * side - reach;
        int32_t *taps = table + line * size * voxels;
        memset(taps, -1, size * voxels * sizeof(int32_t));
        for (int64_t voxel = 0; voxel < voxels; voxel++) {
            int64_t lowest = ordered[voxel] + offset;
            while (ordered[at] < lowest) at++;
            for (int64_t near = at; ordered[near] < lowest + size; near++)
                taps[(ordered[near] - lowest) * voxels + rows[voxel]] = rows[near];
        }
    }
    return 0;
}
