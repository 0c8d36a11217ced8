/* y = scale * sign(x) * sign(W)^T from packed bits, exact where x or W is zero.
 *
 * A row of x becomes two bit planes: which values are negative, and which are not zero. Then
 *     dot = nonzeros - 2 * popcount((negative ^ w) & nonzero).
 * A zero weight is the mean of +1 and -1, so a matrix that has one comes as two planes, with
 * the zero read each way, and each plane's mismatches count once instead of twice.
 *
 * The weights are laid out as (panel, plane, unit, PANEL outputs). A unit has 32 inputs, or 8 for AVX2.
 */
#include <stdint.h>
#include <string.h>

#if defined(__AVX512VPOPCNTDQ__)
#include <immintrin.h>
const char path[] = "AVX-512 vector popcount";
enum { LANES = 16, ROWS = 4, VECTORS = 4, UNIT_BYTES = 4 };
#elif defined(__AVX2__)
#include <immintrin.h>
#define BY_LOOKUP
const char path[] = "AVX2 table lookup";
enum { LANES = 8, ROWS = 4, VECTORS = 8, UNIT_BYTES = 1 };
#else
const char path[] = "portable";
enum { LANES = 4, ROWS = 2, VECTORS = 2, UNIT_BYTES = 4 };
#endif

#if defined(_OPENMP)
const int threaded = 1;
#else
const int threaded = 0;
#endif

/* ROWS x PANEL sums stay in registers. The BAND rows of one task share each panel in cache. */
enum { PANEL = LANES * VECTORS, BAND = 32, MAX_WORDS = 512 };
const int panel = PANEL, unit_bytes = UNIT_BYTES, max_inputs = 32 * MAX_WORDS;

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

#elif defined(BY_LOOKUP)

static inline Signs pack_word(const float *x) {
    Signs signs = {0, 0};
    for (int at = 0; at < 32; at += LANES) {
        __m256 values = _mm256_loadu_ps(x + at), zero = _mm256_setzero_ps();
#define BITS(test) ((uint32_t)_mm256_movemask_ps(_mm256_cmp_ps(values, zero, test)) << at)
        signs = (Signs){signs.negative | BITS(_CMP_LT_OQ), signs.nonzero | BITS(_CMP_NEQ_OQ)};
    }
    return signs;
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

#if defined(BY_LOOKUP)

/* AVX2 has no popcount, but looks up 32 bytes at once in a table of 16. So four inputs of x choose a
 * table, which has their mismatches with any four weights. */
static uint8_t tables[256][16] __attribute__((aligned(16)));

__attribute__((constructor)) static void fill_tables(void) {
    for (int x = 0; x < 256; x++)
        for (int w = 0; w < 16; w++) tables[x][w] = __builtin_popcount((w ^ x) & x >> 4);
}

/* `negative` then has the tables' numbers for each byte's low half, and `nonzero` for its high half. */
static inline Signs stored(Signs x) {
    const uint32_t low = 0x0F0F0F0F;
    return (Signs){(x.negative & low) | (x.nonzero & low) << 4, (x.negative >> 4 & low) | (x.nonzero & ~low)};
}

static inline void count(Words (*mismatches)[VECTORS], const Signs *signs, const Words *weights, int words) {
    enum { RUN = 7 }; /* words whose mismatches fit a byte */
    for (int first = 0; first < words; first += RUN) {
        __m256i sums[ROWS][2] = {0}, low = _mm256_set1_epi8(15);
        for (int word = first; word < words && word < first + RUN; word++)
#pragma GCC unroll 1
            for (int byte = 0; byte < 4; byte++, weights += 2) {
                __m256i w[2] = {(__m256i)weights[0], (__m256i)weights[1]};
                for (int half = 0; half < 2; half++) {
                    __m256i four[2] = {_mm256_srli_epi16(w[0], 4 * half) & low, _mm256_srli_epi16(w[1], 4 * half) & low};
                    for (int row = 0; row < ROWS; row++) {
                        uint8_t x = ((const uint8_t *)&signs[row * words + word])[4 * half + byte];
                        __m256i table = _mm256_broadcastsi128_si256(*(const __m128i *)tables[x]);
                        for (int v = 0; v < 2; v++) {
                            sums[row][v] = _mm256_add_epi8(sums[row][v], _mm256_shuffle_epi8(table, four[v]));
                            __asm__("" : "+x"(sums[row][v])); /* or GCC regroups the sums, and spills */
                        }
                    }
                }
            }
        uint8_t bytes[ROWS][PANEL];
        for (int row = 0; row < ROWS; row++)
            for (int v = 0; v < 2; v++) _mm256_storeu_si256((__m256i *)bytes[row] + v, sums[row][v]);
        __asm__("" : "+m"(bytes)); /* to widen them from memory is quicker than from registers */
        for (int row = 0; row < ROWS; row++)
            for (int v = 0; v < VECTORS; v++)
                mismatches[row][v] += (Words)_mm256_cvtepu8_epi32(_mm_loadl_epi64((__m128i *)&bytes[row][v * LANES]));
    }
}

#else

static inline Signs stored(Signs x) { return x; }

static inline void count(Words (*mismatches)[VECTORS], const Signs *signs, const Words *weights, int words) {
    for (int word = 0; word < words; word++, weights += VECTORS)
        for (int row = 0; row < ROWS; row++) {
            Signs x = signs[row * words + word];
            for (int v = 0; v < VECTORS; v++)
                mismatches[row][v] += popcounts((weights[v] ^ x.negative) & x.nonzero);
        }
}

#endif

/* Returns how many values are not zero. NaN counts as zero, as in torch.sign. */
static int pack_row(const float *x, int64_t inputs, Signs *signs) {
    int nonzeros = 0;
    for (int64_t at = 0; at < inputs; at += 32) {
        Signs word;
        if (at + 32 <= inputs) {
            word = pack_word(x + at);
        } else {
            float padded[32] = {0};
            memcpy(padded, x + at, (inputs - at) * sizeof(float));
            word = pack_word(padded);
        }
        nonzeros += __builtin_popcount(word.nonzero);
        *signs++ = stored(word);
    }
    return nonzeros;
}

static inline void tile(const Signs *signs, const int *nonzeros, const Words *weights, int words,
                        int planes, float scale, float *y, int64_t stride) {
    Words mismatches[ROWS][VECTORS] = {0};
    for (int plane = 0; plane < planes; plane++)
        count(mismatches, signs, weights + plane * words * VECTORS, words);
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
        const Words *own = (const Words *)(weights + first * planes * words);
        for (int row = 0; row < rows; row += ROWS) {
            float edge[ROWS * PANEL], *target = y + row * outputs + first;
            int height = least(ROWS, rows - row), width = least(PANEL, outputs - first);
            int is_whole = height == ROWS && width == PANEL;
            tile(signs + row * words, nonzeros + row, own, words, planes, scale,
                 is_whole ? target : edge, is_whole ? outputs : PANEL);
            for (int r = 0; r < height && !is_whole; r++)
                memcpy(target + r * outputs, edge + r * PANEL, width * sizeof(float));
        }
    }
}

int multiply(const float *x, const uint32_t *weights, float *y, int64_t rows, int64_t inputs,
             int64_t outputs, int64_t planes, float scale, int64_t threads) {
#pragma omp parallel for num_threads(threads) schedule(static) if (rows > BAND)
    for (int64_t row = 0; row < rows; row += BAND)
        band(x + row * inputs, weights, y + row * outputs, least(BAND, rows - row), inputs,
             outputs, planes, scale);
    return 0;
}
