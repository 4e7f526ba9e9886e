/* Compiled once for each instruction set, with VARIANT and VECTOR_BYTES defined. */
#include "primitives.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* GCC and Clang have portable vector types. With other compilers a vector is a scalar. */
#ifdef __GNUC__
#define VECTOR(type, lanes) \
    type __attribute__((vector_size((lanes) * sizeof(type)), aligned(4), may_alias))
#define LANE_COUNT(type) (VECTOR_BYTES / (ptrdiff_t)sizeof(type))
#define SELECT(mask, a, b) \
    ((__typeof__(a))(((mask) & (__typeof__(mask))(a)) | (~(mask) & (__typeof__(mask))(b))))
#define ABS(v) ((vector)((bit_vector)(v) & ~(bit_vector)(-(vector){0})))
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (VECTOR(integer, 4)){__VA_ARGS__})
#endif
/* Integer arithmetic, since the address may be outside the array. */
#define PREFETCH(pointer, bytes) __builtin_prefetch((const void *)((uintptr_t)(pointer) + (bytes)))
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define NO_UNROLL _Pragma("GCC unroll 1") /* GCC unrolls short loops before it vectorizes */
#else
#define VECTOR(type, lanes) type
#define LANE_COUNT(type) 1
#define SELECT(mask, a, b) ((mask) ? (a) : (b))
#define ABS(v) ((v) < 0 ? -(v) : (v))
#define PREFETCH(pointer, bytes) ((void)0)
#define INLINE static __forceinline
#define UNROLL
#define NO_UNROLL
#define restrict __restrict
#endif
#define MIN(a, b) ((a) < (b) ? (a) : (b))

/* A block of ROWS x VECTORS accumulators fits in the registers. */
#define ROWS 6
#define VECTORS (VECTOR_BYTES == 64 ? 4 : 2)
#define DOUBLE_LANES LANE_COUNT(double)
typedef VECTOR(double, DOUBLE_LANES) double_vector;
#define MAX_DEPTH 512 /* the features that a block reduces in registers */
#define CACHE_LINE_BYTES 64

#define SUBSET_VECTORS 4
typedef double_vector subset_table[16][SUBSET_VECTORS];

/* sums[c] += the entry masks[group, c] of each group's table, for c < k */
INLINE void add_subset_sums(subset_table *tables, int group_count, const uint8_t *masks,
                            ptrdiff_t k, double *sums, ptrdiff_t width) {
    for (ptrdiff_t c = 0; c < k; c++) {
        double_vector total[SUBSET_VECTORS], *out = (double_vector *)(sums + c * width);
        UNROLL for (int v = 0; v < SUBSET_VECTORS; v++) total[v] = tables[0][masks[c]][v];
        UNROLL for (int group = 1; group < group_count; group++) {
            const double_vector *sum = tables[group][masks[group * k + c]];
            UNROLL for (int v = 0; v < SUBSET_VECTORS; v++) total[v] += sum[v];
        }
        UNROLL for (int v = 0; v < SUBSET_VECTORS; v++) out[v] += total[v];
    }
}

/* EXP2_POLYNOMIAL interpolates 2^f at Chebyshev nodes of [-1/2, 1/2], and is exactly 1 at 0.
   Powers below 2^MIN_EXPONENT are flushed to 0, since subnormal numbers slow every later sum.
   A distance from norms up to MAX_CANCELLATION times larger has a relative error of a few times
   MAX_CANCELLATION * EPSILON: 1.5e-5 in float32 and 1.5e-11 in float64. */
#define real float
#define integer uint32_t
#define NAME(name) name##_f32
#define EPSILON FLT_EPSILON
#define MANTISSA_BITS 23
#define MIN_EXPONENT -115
#define MAX_CANCELLATION 128
#define EXP2_POLYNOMIAL 1, 0.693147188f, 0.240226508f, 0.0555035711f, \
    0.00961808256f, 0.00133908634f, 0.000154531629f
#include "tile_primitives.h"

#define real double
#define integer uint64_t
#define NAME(name) name##_f64
#define EPSILON DBL_EPSILON
#define MANTISSA_BITS 52
#define MIN_EXPONENT -990
#define MAX_CANCELLATION 65536
#define EXP2_POLYNOMIAL 1, 0.6931471805599462, 0.24022650695910075, 0.05550410866465167, \
    0.009618129107618665, 0.0013333558200794592, 0.00015403530424776529, \
    1.5252672924850737e-05, 1.3215451633221434e-06, 1.0205905413765595e-07, \
    7.070977866508139e-09
#include "tile_primitives.h"

static ptrdiff_t argmax(const double *values, ptrdiff_t n) {
    enum { STRIDE = VECTORS * DOUBLE_LANES };
    /* Each lane tracks its own maximum, and the offset of the iteration that found it. */
    double_vector maxima[VECTORS], offsets[VECTORS], zero = {0}, offset = zero;
    double lane_maxima[STRIDE], lane_offsets[STRIDE], maximum = -INFINITY;
    ptrdiff_t j = 0, result = -1;
    UNROLL for (int v = 0; v < VECTORS; v++) maxima[v] = zero + maximum, offsets[v] = zero;
    for (; j + STRIDE <= n; j += STRIDE, offset += (double)STRIDE)
        UNROLL for (int v = 0; v < VECTORS; v++) {
            double_vector value = ((const double_vector *)(values + j))[v];
            offsets[v] = SELECT(value > maxima[v], offset, offsets[v]);
            maxima[v] = SELECT(value > maxima[v], value, maxima[v]);
        }
    memcpy(lane_maxima, maxima, sizeof maxima);
    memcpy(lane_offsets, offsets, sizeof offsets);
    for (int lane = 0; lane < STRIDE; lane++)
        maximum = lane_maxima[lane] > maximum ? lane_maxima[lane] : maximum;
    if (maximum > -INFINITY) {
        result = n;
        for (int lane = 0; lane < STRIDE; lane++) {
            ptrdiff_t index =
                lane_maxima[lane] == maximum ? (ptrdiff_t)lane_offsets[lane] + lane : n;
            result = MIN(index, result);
        }
    }
    for (; j < n; j++)
        if (values[j] > maximum) maximum = values[j], result = j;
    return result;
}

static void update_smo_residual(double *restrict residual, const double *first,
                                const double *second, double step, const double *barrier,
                                double *restrict scores, ptrdiff_t n) {
    for (ptrdiff_t j = 0; j < n; j++) {
        residual[j] -= step * (first[j] - second[j]);
        scores[j] = residual[j] + barrier[j];
    }
}

static void compute_smo_gains(const double *residual, const double *barrier, const double *column,
                              const double *diagonal, double selected_residual,
                              double selected_diagonal, double *restrict gains, ptrdiff_t n) {
    for (ptrdiff_t j = 0; j < n; j++) {
        double slope = selected_residual - residual[j];
        double curvature = selected_diagonal + diagonal[j] - 2 * column[j];
        curvature = curvature > KTA_MIN_CURVATURE ? curvature : KTA_MIN_CURVATURE;
        gains[j] = slope * fabs(slope) / curvature + barrier[j];
    }
}

const kta_primitives VARIANT = {
    .f32 = TILE_PRIMITIVES(f32),
    .f64 = TILE_PRIMITIVES(f64),
    /* A panel of this many features takes up to 40 MB on each thread. */
    .max_panel_features = DOUBLE_LANES >= 4 ? 32768 : 32,
    .argmax = argmax,
    .update_smo_residual = update_smo_residual,
    .compute_smo_gains = compute_smo_gains,
};
