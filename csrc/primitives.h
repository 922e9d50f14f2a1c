/* The primitives of fastql/kernels/primitives.py, on the vector extensions of GCC and Clang. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Vectors are as wide as the registers: GCC takes wider ones apart lane by lane. */
#if defined(__AVX512DQ__)
#include <immintrin.h>
#define LANES 8
#define EACH(f) {f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)}
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 4
#define EACH(f) {f(0), f(1), f(2), f(3)}
#else
#define LANES 2
#define EACH(f) {f(0), f(1)}
#endif

#ifdef __x86_64__
#define has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
#define has_avx512() \
    (has_avx2() && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") && \
     __builtin_cpu_supports("avx512bw"))
#else
#define has_avx2() 0
#define has_avx512() 0
#endif

/* Kernels specialise by passing constants to helpers, which pays only once those are inlined. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#define PRIMITIVE static CYTHON_INLINE

typedef double Vector __attribute__((vector_size(8 * LANES)));
typedef uint64_t Words __attribute__((vector_size(8 * LANES)));
typedef int64_t Signed __attribute__((vector_size(8 * LANES)));
typedef uint32_t Halves __attribute__((vector_size(4 * LANES)));

typedef struct { double *data; int64_t size; } Floats;
typedef struct { int64_t *data; int64_t size; } Ints;
typedef struct { int32_t *data; int64_t size; } Int32s;
typedef struct { uint8_t *data; int64_t size; } Flags;

PRIMITIVE int64_t checked(int64_t i, int64_t size) {
#ifdef FASTQL_BOUNDSCHECK
    if (i < 0 || i >= size) {
        fprintf(stderr, "fastql: index %lld is outside 0..%lld\n", (long long)i, (long long)size - 1);
        abort();
    }
#endif
    return i;
}

/* Python's // and %, which round down where C's round towards zero. As in Numba, x // 0 is 0. */
PRIMITIVE int64_t floor_divide(int64_t a, int64_t b) {
    return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
PRIMITIVE int64_t floor_remainder(int64_t a, int64_t b) {
    return b == 0 ? 0 : a - b * floor_divide(a, b);
}

#define ITEM(array, i) (array).data[checked(i, (array).size)]
#define RUN(array, i) ((array).data + checked(i, (array).size - LANES + 1))
#define prefetch(array, i) __builtin_prefetch((array).data + (i))
#define rarely(condition) __builtin_expect(condition, 0)
#define length(array) ((array).size)

/* GCC may carry out a memcpy in 16-byte pieces, so vectors move through these types instead. */
typedef Vector AnyVector __attribute__((aligned(8)));
typedef Words AnyWords __attribute__((aligned(8)));
typedef Halves AnyHalves __attribute__((aligned(4)));

PRIMITIVE Vector load(Floats a, int64_t i) { return *(AnyVector *)RUN(a, i); }
PRIMITIVE Words load_words(Ints a, int64_t i) { return *(AnyWords *)RUN(a, i); }
PRIMITIVE void store(Floats a, int64_t i, Vector v) { *(AnyVector *)RUN(a, i) = v; }
PRIMITIVE void store_words(Ints a, int64_t i, Words v) { *(AnyWords *)RUN(a, i) = v; }
PRIMITIVE void store_int32(Int32s a, int64_t i, Words v) {
    *(AnyHalves *)RUN(a, i) = __builtin_convertvector(v, Halves);
}

#define SAME(lane) x
#define NUMBER(lane) lane
#define LISTED(lane) ITEM(a, base + ITEM(index, i + lane))
PRIMITIVE Vector splat(double x) { return (Vector)EACH(SAME); }
PRIMITIVE Words splat_word(uint64_t x) { return (Words)EACH(SAME); }
PRIMITIVE Words lane_numbers(void) { return (Words)EACH(NUMBER); }
PRIMITIVE Vector look_up(Floats a, int64_t base, Int32s index, int64_t i) { return (Vector)EACH(LISTED); }
#define PICKED(lane) (int32_t)index[lane] < 0 ? 0.0 : v[index[lane] % LANES]
PRIMITIVE Vector pick_lanes(Vector v, Words index) {
#if LANES == 8
    __mmask8 goes_on = _mm512_testn_epi64_mask((__m512i)index, _mm512_set1_epi64(1LL << 31));
    return _mm512_maskz_permutexvar_pd(goes_on, (__m512i)index, v);
#elif LANES == 4
    __m256i both = _mm256_shuffle_epi32((__m256i)index, 0xA0);
    Words halves = (Words)_mm256_add_epi32(both, both) | (1ULL << 32);
    Vector picked = (Vector)_mm256_permutevar8x32_ps((__m256)v, (__m256i)halves);
    return _mm256_andnot_pd((Vector)_mm256_srai_epi32(both, 31), picked);
#else
    return (Vector)EACH(PICKED);
#endif
}

PRIMITIVE Words bits_of(Vector x) { return (Words)x; }
PRIMITIVE Vector from_bits(Words x) { return (Vector)x; }
PRIMITIVE int64_t float_bits(double x) { int64_t i; memcpy(&i, &x, 8); return i; }

PRIMITIVE int64_t sum_words(Words x) {
    uint64_t total = 0;
    for (int lane = 0; lane < LANES; lane++) total += x[lane];
    return total;
}

/* GCC turns ?: into a branch when it likes, and these conditions are coin tosses. */
PRIMITIVE int64_t int_if_below(int64_t a, int64_t b, int64_t x, int64_t y) {
#ifdef __x86_64__
    __asm__("cmp %2, %1; cmovl %3, %0" : "+r"(y) : "r"(a), "rm"(b), "rm"(x) : "cc");
    return y;
#else
    return a < b ? x : y;
#endif
}

PRIMITIVE double float_if_equal(int64_t a, int64_t b, double x, double y) {
    int64_t bits = int_if_below(0, a == b, float_bits(x), float_bits(y));
    memcpy(&y, &bits, 8);
    return y;
}

PRIMITIVE int64_t int_if_greater(double a, double b, int64_t x, int64_t y) {
    return int_if_below(0, a > b, x, y);
}

PRIMITIVE double float_if_greater(double a, double b, double x, double y) {
    typedef double Two __attribute__((vector_size(16)));
    typedef int64_t Mask __attribute__((vector_size(16)));
    Mask greater = (Two){a, a} > (Two){b, b};
    return ((Two)(((Mask)(Two){x, x} & greater) | ((Mask)(Two){y, y} & ~greater)))[0];
}

/* C has no ?: on vectors, and GCC does not reliably turn the portable form into a masked move. */
#if LANES == 8
PRIMITIVE Vector maximum(Vector x, Vector y) { return _mm512_max_pd(x, y); }
PRIMITIVE Vector if_greater(Vector a, Vector b, Vector x, Vector y) {
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_GT_OQ), y, x);
}
PRIMITIVE Vector if_below(Words a, Words b, Vector x, Vector y) {
    return _mm512_mask_blend_pd(_mm512_cmplt_epi64_mask((__m512i)a, (__m512i)b), y, x);
}
PRIMITIVE Words word_if_below(Words a, Words b, Words x, Words y) {
    return (Words)_mm512_mask_blend_epi64(
        _mm512_cmplt_epi64_mask((__m512i)a, (__m512i)b), (__m512i)y, (__m512i)x);
}
#else
#if LANES == 4
#define BLEND(mask, x, y) (Words)_mm256_blendv_pd((Vector)(y), (Vector)(x), (Vector)(mask))
PRIMITIVE Vector maximum(Vector x, Vector y) { return _mm256_max_pd(x, y); }
#else
#define BLEND(mask, x, y) (((Words)(mask) & (Words)(x)) | (~(Words)(mask) & (Words)(y)))
PRIMITIVE Vector maximum(Vector x, Vector y) { return (Vector)BLEND(x > y, x, y); }
#endif
PRIMITIVE Vector if_greater(Vector a, Vector b, Vector x, Vector y) { return (Vector)BLEND(a > b, x, y); }
PRIMITIVE Words word_if_below(Words a, Words b, Words x, Words y) { return BLEND((Signed)a < (Signed)b, x, y); }
PRIMITIVE Vector if_below(Words a, Words b, Vector x, Vector y) {
    return (Vector)word_if_below(a, b, (Words)x, (Words)y);
}
#endif
