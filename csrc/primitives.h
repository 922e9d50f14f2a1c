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
#define EACH(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 4
#define EACH(f) f(0), f(1), f(2), f(3)
#else
#define LANES 2
#define EACH(f) f(0), f(1)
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
typedef int32_t Halves __attribute__((vector_size(8 * LANES)));
typedef uint32_t Narrowed __attribute__((vector_size(4 * LANES)));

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
#define TAIL(array, i) ((__typeof__(array)){(array).data + (i), (array).size - (i)})
#define prefetch(array, i) __builtin_prefetch((array).data + (i))
#define rarely(condition) __builtin_expect(condition, 0)
#define hidden(number) (number) /* the vector kernels are built without unrolling */
#define length(array) ((array).size)

/* GCC may carry out a memcpy in 16-byte pieces, so vectors move through these types instead. */
typedef Vector AnyVector __attribute__((aligned(8)));
typedef Words AnyWords __attribute__((aligned(8)));
typedef Narrowed AnyNarrowed __attribute__((aligned(4)));

PRIMITIVE Vector load(Floats a, int64_t i) { return *(AnyVector *)RUN(a, i); }
PRIMITIVE Words load_words(Ints a, int64_t i) { return *(AnyWords *)RUN(a, i); }
PRIMITIVE void store(Floats a, int64_t i, Vector v) { *(AnyVector *)RUN(a, i) = v; }
PRIMITIVE void store_words(Ints a, int64_t i, Words v) { *(AnyWords *)RUN(a, i) = v; }
PRIMITIVE void store_int32(Int32s a, int64_t i, Words v) {
#if LANES == 4 /* GCC would take five shuffles */
    __m256i low = _mm256_permutevar8x32_epi32((__m256i)v, (__m256i)(Halves){0, 2, 4, 6});
    *(AnyNarrowed *)RUN(a, i) = (Narrowed)_mm256_castsi256_si128(low);
#else
    *(AnyNarrowed *)RUN(a, i) = __builtin_convertvector(v, Narrowed);
#endif
}

#define SAME(lane) x
#define NUMBER(lane) lane
PRIMITIVE Vector splat(double x) { return (Vector){EACH(SAME)}; }
PRIMITIVE Words splat_word(uint64_t x) { return (Words){EACH(SAME)}; }
PRIMITIVE Words lane_numbers(void) { return (Words){EACH(NUMBER)}; }

#define LISTED(lane) ITEM(a, ITEM(index, i + lane))
#define FROM_BASE(lane) ITEM(a, base + ITEM(index, i + lane))
PRIMITIVE Vector look_up(Floats a, int64_t base, Int32s index, int64_t i) { return (Vector){EACH(FROM_BASE)}; }
PRIMITIVE Vector gather(Floats a, Ints index, int64_t i) { return (Vector){EACH(LISTED)}; }
PRIMITIVE Words gather_words(Ints a, Ints index, int64_t i) {
    return (Words)gather((Floats){(double *)a.data, a.size}, index, i); /* doubles load more quickly */
}
PRIMITIVE Words gather_int32(Int32s a, Ints index, int64_t i) {
    Narrowed low = {EACH(LISTED)};
#if LANES == 8 /* GCC would widen each half apart */
    return (Words)_mm512_cvtepu32_epi64((__m256i)low);
#elif LANES == 4
    return (Words)_mm256_cvtepu32_epi64((__m128i)low);
#else
    return __builtin_convertvector(low, Words);
#endif
}

#define LOW(lane) 2 * lane, 2 * lane
#define HIGH(lane) 2 * lane + 1, 2 * lane + 1
#ifdef __clang__
#define SHUFFLED(x, f) (Words)__builtin_shufflevector((Halves)x, (Halves)x, EACH(f))
#else
#define SHUFFLED(x, f) (Words)__builtin_shuffle((Halves)x, (Halves){EACH(f)})
#endif
PRIMITIVE Words low_halves(Words x) { return SHUFFLED(x, LOW); }
PRIMITIVE Words high_halves(Words x) { return SHUFFLED(x, HIGH); }
#define PICKED(lane) (int32_t)index[lane] < 0 ? 0.0 : v[index[lane] % LANES]
PRIMITIVE Vector pick_lanes(Vector v, Words index) {
#if LANES == 8
    __mmask8 goes_on = _mm512_testn_epi64_mask((__m512i)index, _mm512_set1_epi64(1LL << 31));
    return _mm512_maskz_permutexvar_pd(goes_on, (__m512i)index, v);
#elif LANES == 4
    __m256i both = (__m256i)low_halves(index);
    Words halves = (Words)_mm256_add_epi32(both, both) | (1ULL << 32);
    Vector picked = (Vector)_mm256_permutevar8x32_ps((__m256)v, (__m256i)halves);
    return _mm256_andnot_pd((Vector)_mm256_srai_epi32(both, 31), picked);
#else
    return (Vector){EACH(PICKED)};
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
PRIMITIVE Words low_product(Words a, Words b) { return (Words)_mm512_mul_epu32((__m512i)a, (__m512i)b); }
PRIMITIVE Vector if_greater(Vector a, Vector b, Vector x, Vector y) {
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_GT_OQ), y, x);
}
PRIMITIVE Vector if_below(Words a, Words b, Vector x, Vector y) {
    return _mm512_mask_blend_pd(_mm512_cmplt_epi64_mask((__m512i)(a | UINT32_MAX), (__m512i)b), y, x);
}
PRIMITIVE Words half_if_below(Words a, Words b, Words x, Words y) {
    return (Words)_mm512_mask_blend_epi32(
        _mm512_cmplt_epi32_mask((__m512i)a, (__m512i)b), (__m512i)y, (__m512i)x);
}
#elif LANES == 4
/* A blend reads only the top bit of each lane of its mask. Given the intrinsic, GCC compares again. */
#define BLEND(kind, mask, x, y) ({ \
    Vector chosen; \
    __asm__("vblendv" kind " %3, %2, %1, %0" : "=x"(chosen) : "x"(y), "xm"(x), "x"(mask)); \
    chosen; })
PRIMITIVE Vector maximum(Vector x, Vector y) { return _mm256_max_pd(x, y); }
PRIMITIVE Vector if_greater(Vector a, Vector b, Vector x, Vector y) { return BLEND("pd", a > b, x, y); }
PRIMITIVE Vector if_below(Words a, Words b, Vector x, Vector y) { return BLEND("pd", (Halves)a < (Halves)b, x, y); }
PRIMITIVE Words half_if_below(Words a, Words b, Words x, Words y) { return (Words)BLEND("ps", (Halves)a < (Halves)b, x, y); }
PRIMITIVE Words low_product(Words a, Words b) { return (Words)_mm256_mul_epu32((__m256i)a, (__m256i)b); }
#else
#define BLEND(mask, x, y) (((Words)(mask) & (Words)(x)) | (~(Words)(mask) & (Words)(y)))
PRIMITIVE Vector if_greater(Vector a, Vector b, Vector x, Vector y) { return (Vector)BLEND(a > b, x, y); }
PRIMITIVE Vector maximum(Vector x, Vector y) { return if_greater(x, y, x, y); }
PRIMITIVE Words low_product(Words a, Words b) { return (a & UINT32_MAX) * (b & UINT32_MAX); }
PRIMITIVE Vector if_below(Words a, Words b, Vector x, Vector y) {
    return (Vector)BLEND(high_halves((Words)((Halves)a < (Halves)b)), x, y);
}
PRIMITIVE Words half_if_below(Words a, Words b, Words x, Words y) { return BLEND((Halves)a < (Halves)b, x, y); }
#endif
