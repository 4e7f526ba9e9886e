/* The tile primitives for one `real` type. primitives.c includes this file twice. */
#define LANES LANE_COUNT(real)
#define LOG2_E 1.4426950408889634
#define STRIP_WIDTH (VECTORS * LANES)
#define PACKED_LANES MIN(4, STRIP_WIDTH) /* under 4 only where a vector is a scalar */
#define vector NAME(vector)
#define bit_vector NAME(bit_vector)
typedef VECTOR(real, LANES) vector;
typedef VECTOR(integer, LANES) bit_vector;

/* Calls a function with `reduction` as a constant, so that each case compiles to its own loop. */
#define SPECIALIZE(function, ...)                                    \
    (reduction == KTA_DOT       ? function(KTA_DOT, __VA_ARGS__)     \
     : reduction == KTA_SQUARED ? function(KTA_SQUARED, __VA_ARGS__) \
                                : function(KTA_ABSOLUTE, __VA_ARGS__))

INLINE vector NAME(add_term)(int reduction, vector sum, vector a, vector b) {
    vector difference = a - b;
    if (reduction == KTA_DOT) return sum + a * b;
    return reduction == KTA_SQUARED ? sum + difference * difference : sum + ABS(difference);
}

/* Transposes PACKED_LANES samples by four features. */
INLINE void NAME(transpose_block)(const real *const *rows, ptrdiff_t k, real *restrict out) {
#ifdef __GNUC__
    typedef VECTOR(real, 4) quad;
    quad a = *(const quad *)(rows[0] + k), b = *(const quad *)(rows[1] + k);
    quad c = *(const quad *)(rows[2] + k), d = *(const quad *)(rows[3] + k);
    quad ab_even = SHUFFLE(a, b, 0, 4, 2, 6), ab_odd = SHUFFLE(a, b, 1, 5, 3, 7);
    quad cd_even = SHUFFLE(c, d, 0, 4, 2, 6), cd_odd = SHUFFLE(c, d, 1, 5, 3, 7);
    *(quad *)out = SHUFFLE(ab_even, cd_even, 0, 1, 4, 5);
    *(quad *)(out + STRIP_WIDTH) = SHUFFLE(ab_odd, cd_odd, 0, 1, 4, 5);
    *(quad *)(out + 2 * STRIP_WIDTH) = SHUFFLE(ab_even, cd_even, 2, 3, 6, 7);
    *(quad *)(out + 3 * STRIP_WIDTH) = SHUFFLE(ab_odd, cd_odd, 2, 3, 6, 7);
#else
    for (int feature = 0; feature < 4; feature++)
        for (int lane = 0; lane < PACKED_LANES; lane++)
            out[feature * STRIP_WIDTH + lane] = rows[lane][k + feature];
#endif
}

static void NAME(pack_panel)(const void *samples, ptrdiff_t n, ptrdiff_t d, void *panel,
                             ptrdiff_t width) {
    enum { FEATURE_BLOCK = 128 }; /* both sides of the transposition stay in the L1 cache */
    real *out = panel;
    for (ptrdiff_t j = 0; j < width; j += STRIP_WIDTH, out += STRIP_WIDTH * d)
        for (ptrdiff_t start = 0; start < d; start += FEATURE_BLOCK)
            for (ptrdiff_t lane = 0; lane < STRIP_WIDTH; lane += PACKED_LANES) {
                ptrdiff_t k = start, stop = MIN(start + FEATURE_BLOCK, d);
                const real *rows[PACKED_LANES];
                /* The padding repeats the last sample, so that it holds no NaN or subnormal. */
                UNROLL for (int r = 0; r < PACKED_LANES; r++)
                    rows[r] = (const real *)samples + MIN(j + lane + r, n - 1) * d;
                for (; k + 4 <= stop; k += 4)
                    NAME(transpose_block)(rows, k, out + k * STRIP_WIDTH + lane);
                for (; k < stop; k++)
                    UNROLL for (int r = 0; r < PACKED_LANES; r++)
                        out[k * STRIP_WIDTH + lane + r] = rows[r][k];
            }
}

/* Reduces `depth` features of `height` samples, whose stride is `d`, against one strip. */
INLINE void NAME(reduce_block)(int reduction, int height, const real *samples, ptrdiff_t d,
                               ptrdiff_t depth, const vector *strip, int accumulates, real *tile,
                               ptrdiff_t width) {
    vector sums[ROWS][VECTORS], zero = {0};
    UNROLL for (int r = 0; r < height; r++)
        UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] = zero;
    for (ptrdiff_t k = 0; k < depth;) {
        ptrdiff_t stop = depth;
        /* Only AVX-512 products wait for memory. They prefetch the next block's samples. */
        if (reduction == KTA_DOT && VECTOR_BYTES == 64) {
            stop = MIN(k + CACHE_LINE_BYTES / (ptrdiff_t)sizeof(real), depth);
            UNROLL for (int r = 0; r < height; r++)
                PREFETCH(samples + k, (height + r) * d * sizeof(real));
        }
        NO_UNROLL for (; k < stop; k++)
            UNROLL for (int r = 0; r < height; r++) {
                vector value = samples[r * d + k] - zero; /* a broadcast */
                UNROLL for (int v = 0; v < VECTORS; v++)
                    sums[r][v] =
                        NAME(add_term)(reduction, sums[r][v], value, strip[k * VECTORS + v]);
            }
    }
    UNROLL for (int r = 0; r < height; r++) {
        vector *out = (vector *)(tile + r * width);
        UNROLL for (int v = 0; v < VECTORS; v++) {
            if (accumulates) sums[r][v] += out[v];
            out[v] = sums[r][v];
        }
    }
}

INLINE void NAME(reduce_strips)(int reduction, const real *samples, ptrdiff_t n, ptrdiff_t d,
                                const real *panel, ptrdiff_t width, real *tile) {
    /* Blocks of features keep a strip in the cache, and bound the rounding error of long sums. */
    ptrdiff_t block_count = (d + MAX_DEPTH - 1) / MAX_DEPTH;
    for (ptrdiff_t block = 0; block < block_count; block++) {
        ptrdiff_t k = block * d / block_count, depth = (block + 1) * d / block_count - k;
        for (ptrdiff_t j = 0; j < width; j += STRIP_WIDTH) {
            const vector *strip = (const vector *)(panel + j * d + k * STRIP_WIDTH);
            ptrdiff_t i = 0;
#define REDUCE_ROWS(height)                                                                  \
    for (; i + (height) <= n; i += (height))                                                 \
        NAME(reduce_block)(reduction, height, samples + i * d + k, d, depth, strip, k > 0,   \
                           tile + i * width + j, width)
            REDUCE_ROWS(ROWS);
            REDUCE_ROWS(ROWS / 2);
            REDUCE_ROWS(1);
#undef REDUCE_ROWS
        }
    }
}

static void NAME(reduce_panel)(int reduction, const void *samples, ptrdiff_t n, ptrdiff_t d,
                               const void *panel, ptrdiff_t width, void *tile) {
    SPECIALIZE(NAME(reduce_strips), samples, n, d, panel, width, tile);
}

INLINE void NAME(reduce_pairs)(int reduction, const real *sample, const real *others, ptrdiff_t n,
                               ptrdiff_t d, real *out) {
    for (ptrdiff_t j = 0; j < n; j++, others += d) {
        vector sum = {0};
        real lanes[LANES], total = 0;
        ptrdiff_t k = 0;
        if (d >= 4 * LANES) { /* independent sums hide the latency of the additions */
            vector sums[4] = {sum, sum, sum, sum};
            for (; k + 4 * LANES <= d; k += 4 * LANES)
                UNROLL for (int v = 0; v < 4; v++)
                    sums[v] = NAME(add_term)(reduction, sums[v], ((const vector *)(sample + k))[v],
                                             ((const vector *)(others + k))[v]);
            sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        }
        if (d >= LANES) {
            for (; k + LANES <= d; k += LANES)
                sum = NAME(add_term)(reduction, sum, *(const vector *)(sample + k),
                                     *(const vector *)(others + k));
            memcpy(lanes, &sum, sizeof sum);
            UNROLL for (int half = LANES / 2; half; half /= 2)
                UNROLL for (int lane = 0; lane < half; lane++) lanes[lane] += lanes[lane + half];
            total = lanes[0];
        }
        for (int lane = 0; lane < LANES - 1 && k < d; lane++, k++) {
            real difference = sample[k] - others[k];
            total += reduction == KTA_DOT       ? sample[k] * others[k]
                     : reduction == KTA_SQUARED ? difference * difference
                                                : (real)fabs(difference);
        }
        out[j] = total;
    }
}

static void NAME(reduce_unpacked)(int reduction, const void *sample, const void *others,
                                  ptrdiff_t n, ptrdiff_t d, void *out) {
    SPECIALIZE(NAME(reduce_pairs), sample, others, n, d, out);
}

static void NAME(reduce_sparse)(int reduction, const void *values, const int32_t *indices,
                                ptrdiff_t nnz, const int32_t *panel_rows, const void *panel,
                                void *out) {
    enum { VECTOR_COUNT = KTA_PAD_BYTES / sizeof(vector) };
    vector sums[VECTOR_COUNT], zero = {0};
    UNROLL for (int v = 0; v < VECTOR_COUNT; v++) sums[v] = zero;
    for (ptrdiff_t k = 0; k < nnz; k++) {
        const vector *row =
            (const vector *)panel + (ptrdiff_t)panel_rows[indices[k]] * VECTOR_COUNT;
        vector value = ((const real *)values)[k] - zero;
        if (reduction == KTA_ABSOLUTE) {
            UNROLL for (int v = 0; v < VECTOR_COUNT; v++)
                sums[v] += (ABS(value) + ABS(row[v]) - ABS(value - row[v])) / 2;
        } else {
            UNROLL for (int v = 0; v < VECTOR_COUNT; v++) sums[v] += value * row[v];
        }
    }
    UNROLL for (int v = 0; v < VECTOR_COUNT; v++) ((vector *)out)[v] = sums[v];
}

static int NAME(expand_distances)(void *products, ptrdiff_t n, const void *norm, const void *norms,
                                  double length_scale) {
    enum { ROUNDING_ULPS = 16 }; /* so that duplicate samples are at a distance of exactly 0 */
    real *restrict values = products, row_norm = *(const real *)norm;
    const real max_total = (real)(MAX_CANCELLATION * length_scale);
    integer bits, all_bits = 0; /* SSE2 vectorizes an OR of bits, but not one of comparisons */
    for (ptrdiff_t j = 0; j < n; j++) {
        real total = row_norm + ((const real *)norms)[j], distance = total - 2 * values[j];
        real rounded = distance < ROUNDING_ULPS * EPSILON * total ? 0 : distance;
        real result = total <= MAX_CANCELLATION * distance + max_total ? rounded : -1;
        values[j] = result;
        memcpy(&bits, &result, sizeof(real));
        all_bits |= bits;
    }
    return (int)(all_bits >> (8 * sizeof(real) - 1));
}

/* 2^x for x <= 0, as 2^m 2^f with an integer m and |f| <= 1/2. */
INLINE real NAME(exp2)(real x) {
    static const real coefficients[] = {EXP2_POLYNOMIAL};
    const int degree = sizeof coefficients / sizeof(real) - 1;
    const real rounding_offset = (real)(1.5 / EPSILON); /* adding it leaves m in the low bits */
    real shifted = x + rounding_offset, f = x - (shifted - rounding_offset), square = f * f;
    real even = coefficients[degree], odd = coefficients[degree - 1], value;
    integer exponent, bits;
    /* Two short dependency chains pipeline better than one Horner chain. */
    UNROLL for (int k = degree - 2; k >= 0; k -= 2) even = even * square + coefficients[k];
    UNROLL for (int k = degree - 3; k >= 0; k -= 2) odd = odd * square + coefficients[k];
    value = even + f * odd;
    memcpy(&exponent, &shifted, sizeof(real));
    memcpy(&bits, &value, sizeof(real));
    bits += exponent << MANTISSA_BITS;
    memcpy(&value, &bits, sizeof(real));
    return x < MIN_EXPONENT ? 0 : value;
}

static void NAME(apply_link)(const kta_formula *formula, const void *values, void *result,
                             ptrdiff_t n) {
    const real *in = values, scale = (real)formula->scale, shift = (real)formula->shift;
    real *out = result;
    if (formula->link == KTA_EXP) {
        const real rate = (real)(formula->scale * LOG2_E);
        for (ptrdiff_t j = 0; j < n; j++) out[j] = NAME(exp2)(rate * in[j]);
    } else if (formula->link == KTA_TANH) {
        for (ptrdiff_t j = 0; j < n; j++) {
            real u = scale * in[j] + shift, e = NAME(exp2)((u < 0 ? u : -u) * (real)(2 * LOG2_E));
            out[j] = (u < 0 ? e - 1 : 1 - e) / (1 + e);
        }
    } else if (formula->link == KTA_POWER) {
        enum { CHUNK_SIZE = 128 }; /* the bases need a copy, since `out` may alias `in` */
        real bases[CHUNK_SIZE];
        for (ptrdiff_t start = 0; start < n; start += CHUNK_SIZE) {
            ptrdiff_t count = MIN(n - start, CHUNK_SIZE);
            real *powers = out + start;
            for (ptrdiff_t j = 0; j < count; j++)
                powers[j] = bases[j] = scale * in[start + j] + shift;
            for (int power = 1; power < formula->degree; power++)
                for (ptrdiff_t j = 0; j < count; j++) powers[j] *= bases[j];
        }
    } else if (in != out) {
        memcpy(out, in, n * sizeof(real));
    }
}

static void NAME(exponentiate_shifted)(void *tile, ptrdiff_t n, ptrdiff_t width, double scale,
                                       const double *offsets, void *running_maxima, ptrdiff_t k,
                                       double *sums) {
    /* One strip at a time, so that the second pass reads it from the L1 cache. */
    for (ptrdiff_t j = 0; j < width; j += STRIP_WIDTH) {
        real *previous = (real *)running_maxima + j, maxima[STRIP_WIDTH], factors[STRIP_WIDTH];
        vector vector_maxima[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++) vector_maxima[v] = ((vector *)previous)[v];
        for (ptrdiff_t i = 0; i < n; i++) {
            vector *row = (vector *)((real *)tile + i * width + j);
            UNROLL for (int v = 0; v < VECTORS; v++) {
                vector z = row[v] = (real)scale * row[v] + (real)offsets[i];
                vector_maxima[v] = SELECT(z > vector_maxima[v], z, vector_maxima[v]);
            }
        }
        memcpy(maxima, vector_maxima, sizeof maxima);
        for (ptrdiff_t i = 0; i < n; i++) {
            real *restrict row = (real *)tile + i * width + j;
            NO_UNROLL for (ptrdiff_t lane = 0; lane < STRIP_WIDTH; lane++)
                row[lane] = NAME(exp2)(row[lane] - maxima[lane]);
        }
        if (!memcmp(previous, maxima, sizeof maxima)) continue;
        for (ptrdiff_t lane = 0; lane < STRIP_WIDTH; lane++)
            factors[lane] = NAME(exp2)(previous[lane] - maxima[lane]);
        for (ptrdiff_t c = 0; c < k; c++)
            for (ptrdiff_t lane = 0; lane < STRIP_WIDTH; lane++)
                sums[c * width + j + lane] *= factors[lane];
        memcpy(previous, maxima, sizeof maxima);
    }
}

/* Lane by lane, because GCC splits __builtin_convertvector into halves. */
INLINE double_vector NAME(load_doubles)(const real *values) {
    double lanes[DOUBLE_LANES];
    double_vector result;
    UNROLL for (int lane = 0; lane < DOUBLE_LANES; lane++) lanes[lane] = values[lane];
    memcpy(&result, lanes, sizeof result);
    return result;
}

INLINE void NAME(accumulate_block)(int count, const real *tile, ptrdiff_t n, ptrdiff_t width,
                                   const double *weights, ptrdiff_t k, double *out) {
    double_vector sums[ROWS][VECTORS], row[VECTORS], zero = {0};
    UNROLL for (int c = 0; c < count; c++)
        UNROLL for (int v = 0; v < VECTORS; v++) sums[c][v] = zero;
    for (ptrdiff_t i = 0; i < n; i++) {
        UNROLL for (int v = 0; v < VECTORS; v++)
            row[v] = NAME(load_doubles)(tile + i * width + v * DOUBLE_LANES);
        UNROLL for (int c = 0; c < count; c++)
            UNROLL for (int v = 0; v < VECTORS; v++) sums[c][v] += weights[i * k + c] * row[v];
    }
    UNROLL for (int c = 0; c < count; c++)
        UNROLL for (int v = 0; v < VECTORS; v++)
            ((double_vector *)(out + c * width))[v] += sums[c][v];
}

static void NAME(accumulate_weighted)(const void *tile, ptrdiff_t n, ptrdiff_t width,
                                      const double *weights, ptrdiff_t k, double *sums) {
    for (ptrdiff_t j = 0; j < width; j += VECTORS * DOUBLE_LANES) {
        const real *strip = (const real *)tile + j;
        ptrdiff_t c = 0;
        for (; c + ROWS <= k; c += ROWS)
            NAME(accumulate_block)(ROWS, strip, n, width, weights + c, k, sums + c * width + j);
        for (; c + ROWS / 2 <= k; c += ROWS / 2)
            NAME(accumulate_block)(ROWS / 2, strip, n, width, weights + c, k, sums + c * width + j);
        for (; c < k; c++)
            NAME(accumulate_block)(1, strip, n, width, weights + c, k, sums + c * width + j);
    }
}

/* table[mask] is the sum of the rows whose bits are in `mask`. Rows beyond `n` count as 0. */
INLINE void NAME(tabulate_subsets)(const real *rows, ptrdiff_t n, ptrdiff_t width,
                                   subset_table table) {
    for (int v = 0; v < SUBSET_VECTORS; v++) {
        double_vector sums[16], zero = {0};
        sums[0] = zero;
        UNROLL for (int row = 0; row < 4; row++) {
            double_vector value = zero;
            if (row < n) value = NAME(load_doubles)(rows + row * width + v * DOUBLE_LANES);
            sums[1 << row] = value;
            UNROLL for (int mask = 1; mask < 1 << row; mask++)
                sums[(1 << row) + mask] = sums[mask] + value;
        }
        UNROLL for (int mask = 0; mask < 16; mask++) table[mask][v] = sums[mask];
    }
}

/* The 16 subset sums of each group of four rows are tabulated, so that a weight column costs one
   addition per group (the method of Four Russians). */
static void NAME(accumulate_subsets)(const void *tile, ptrdiff_t n, ptrdiff_t width,
                                     const uint8_t *masks, ptrdiff_t k, double *sums) {
    enum { MAX_GROUPS = 8 }; /* their tables fit in the L1 cache */
    _Alignas(64) subset_table tables[MAX_GROUPS];
    for (ptrdiff_t j = 0; j < width; j += SUBSET_VECTORS * DOUBLE_LANES)
        for (ptrdiff_t i = 0; i < n; i += 4 * MAX_GROUPS) {
            int group_count = (int)MIN((n - i + 3) / 4, MAX_GROUPS);
            for (int group = 0; group < group_count; group++)
                NAME(tabulate_subsets)((const real *)tile + (i + 4 * group) * width + j,
                                       n - i - 4 * group, width, tables[group]);
            if (group_count == MAX_GROUPS) /* a constant count unrolls the loop */
                add_subset_sums(tables, MAX_GROUPS, masks + i / 4 * k, k, sums + j, width);
            else
                add_subset_sums(tables, group_count, masks + i / 4 * k, k, sums + j, width);
        }
}

static void NAME(add_scaled)(const void *values, ptrdiff_t n, double factor,
                             double *restrict sums) {
    for (ptrdiff_t j = 0; j < n; j++) sums[j] += factor * ((const real *)values)[j];
}

#define TILE_PRIMITIVES(type)                                \
    {                                                        \
        .pack_panel = pack_panel_##type,                     \
        .reduce_panel = reduce_panel_##type,                 \
        .reduce_unpacked = reduce_unpacked_##type,           \
        .reduce_sparse = reduce_sparse_##type,               \
        .expand_distances = expand_distances_##type,         \
        .apply_link = apply_link_##type,                     \
        .exponentiate_shifted = exponentiate_shifted_##type, \
        .accumulate_weighted = accumulate_weighted_##type,   \
        .accumulate_subsets = accumulate_subsets_##type,     \
        .add_scaled = add_scaled_##type,                     \
    }

#undef real
#undef integer
#undef NAME
#undef EPSILON
#undef MANTISSA_BITS
#undef MIN_EXPONENT
#undef MAX_CANCELLATION
#undef EXP2_POLYNOMIAL
