/* y = scale * sign(x) * sign(W)^T from packed bits, exact where x or W is zero.
 *
 * A row of x becomes two bit planes: which values are negative, and which are not zero. Then
 *     dot = nonzeros - 2 * popcount((negative ^ w) & nonzero).
 * A zero weight is the mean of +1 and -1, so a matrix that has one comes as two planes, with
 * the zero read each way, and each plane's mismatches count once instead of twice.
 *
 * The weights are 32-bit words, laid out as (panel, plane, word, PANEL outputs).
 */
#include <stdint.h>
#include <string.h>

#if defined(__AVX512VPOPCNTDQ__)
#include <immintrin.h>
const char xnor_path[] = "AVX-512 vector popcount";
enum { LANES = 16, ROWS = 4, VECTORS = 4 };
#else
const char xnor_path[] = "portable";
#if defined(__AVX2__)
enum { LANES = 8, ROWS = 2, VECTORS = 2 };
#else
enum { LANES = 4, ROWS = 2, VECTORS = 2 };
#endif
#endif

#if defined(_OPENMP)
const int xnor_threaded = 1;
#else
const int xnor_threaded = 0;
#endif

/* ROWS x PANEL sums stay in registers. The BAND rows of one task share each panel in cache. */
enum { PANEL = LANES * VECTORS, BAND = 32, MAX_WORDS = 512 };
const int xnor_panel = PANEL, xnor_max_inputs = 32 * MAX_WORDS;

typedef uint32_t Words __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t Sums __attribute__((vector_size(4 * LANES)));
typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef struct { uint32_t negative, nonzero; } Signs;

#if defined(__AVX512VPOPCNTDQ__)

static inline Words popcounts(Words bits) { return (Words)_mm512_popcnt_epi32((__m512i)bits); }

static inline Signs pack_word(const float *x) {
    __m512 low = _mm512_loadu_ps(x), high = _mm512_loadu_ps(x + 16), zero = _mm512_setzero_ps();
#define BITS(test) (_mm512_cmp_ps_mask(low, zero, test) | (uint32_t)_mm512_cmp_ps_mask(high, zero, test) << 16)
    return (Signs){BITS(_CMP_LT_OQ), BITS(_CMP_NEQ_OQ)};
}

#else

static inline Words popcounts(Words bits) {
    bits -= bits >> 1 & 0x55555555;
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
    return ((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24;
}

static inline Signs pack_word(const float *x) {
    Words bit, negative = {0}, positive = {0};
    for (int lane = 0; lane < LANES; lane++) bit[lane] = 1u << lane;
    for (int at = 0; at < 32; at += LANES) {
        Floats values = *(const Floats *)(x + at);
        negative |= (Words)(values < 0) & bit << at;
        positive |= (Words)(values > 0) & bit << at;
    }
    Signs signs = {0, 0};
    for (int lane = 0; lane < LANES; lane++) {
        signs.negative |= negative[lane];
        signs.nonzero |= negative[lane] | positive[lane];
    }
    return signs;
}

#endif

/* Returns how many values are not zero. NaN counts as zero, as in torch.sign. */
static int pack_row(const float *x, int64_t inputs, Signs *signs) {
    int nonzeros = 0;
    for (int64_t at = 0; at < inputs; at += 32) {
        if (at + 32 <= inputs) {
            *signs = pack_word(x + at);
        } else {
            float padded[32] = {0};
            memcpy(padded, x + at, (inputs - at) * sizeof(float));
            *signs = pack_word(padded);
        }
        nonzeros += __builtin_popcount(signs++->nonzero);
    }
    return nonzeros;
}

static inline void tile(const Signs *signs, const int *nonzeros, const Words *weights, int words,
                        int planes, float scale, float *y, int64_t stride) {
    Words mismatches[ROWS][VECTORS] = {0};
    for (int plane = 0; plane < planes; plane++)
        for (int word = 0; word < words; word++, weights += VECTORS)
            for (int row = 0; row < ROWS; row++) {
                Signs x = signs[row * words + word];
                for (int v = 0; v < VECTORS; v++)
                    mismatches[row][v] += popcounts((weights[v] ^ x.negative) & x.nonzero);
            }
    for (int row = 0; row < ROWS; row++)
        for (int v = 0; v < VECTORS; v++) {
            Sums dots = nonzeros[row] - (Sums)(mismatches[row][v] << (2 - planes));
            *(Floats *)(y + row * stride + v * LANES) = __builtin_convertvector(dots, Floats) * scale;
        }
}

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static void band(const float *x, const uint32_t *weights, float *y, int rows, int64_t inputs,
                 int64_t outputs, int planes, float scale) {
    int words = (inputs + 31) / 32, nonzeros[BAND] = {0};
    Signs signs[BAND * words];
    memset(signs + rows * words, 0, (BAND - rows) * words * sizeof(Signs));
    for (int row = 0; row < rows; row++)
        nonzeros[row] = pack_row(x + row * inputs, inputs, signs + row * words);
    for (int64_t first = 0; first < outputs; first += PANEL) {
        const Words *panel = (const Words *)(weights + first * planes * words);
        for (int row = 0; row < rows; row += ROWS) {
            float edge[ROWS * PANEL], *target = y + row * outputs + first;
            int height = least(ROWS, rows - row), width = least(PANEL, outputs - first);
            int is_whole = height == ROWS && width == PANEL;
            tile(signs + row * words, nonzeros + row, panel, words, planes, scale,
                 is_whole ? target : edge, is_whole ? outputs : PANEL);
            for (int r = 0; r < height && !is_whole; r++)
                memcpy(target + r * outputs, edge + r * PANEL, width * sizeof(float));
        }
    }
}

void xnor_linear(const float *x, const uint32_t *weights, float *y, int64_t rows, int64_t inputs,
                 int64_t outputs, int planes, float scale, int threads) {
#pragma omp parallel for num_threads(threads) schedule(static) if (rows > BAND)
    for (int64_t row = 0; row < rows; row += BAND)
        band(x + row * inputs, weights, y + row * outputs, least(BAND, rows - row), inputs,
             outputs, planes, scale);
}
