# Declares primitives.h to Cython, and turns Python buffers into its arrays.

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

cdef extern from "primitives.h" nogil:
    # Cython takes these for scalars and writes out their arithmetic, which C then does by lane.
    ctypedef long double Vector
    ctypedef unsigned long long Words
    ctypedef uint64_t Word "uint64_t"

    ctypedef struct Floats:
        double *data
        int64_t size
    ctypedef struct Ints:
        int64_t *data
        int64_t size
    ctypedef struct Int32s:
        int32_t *data
        int64_t size
    ctypedef struct Flags:
        uint8_t *data
        int64_t size

    int64_t LANES
    double INFINITY
    bint has_avx2()
    bint has_avx512()
    int64_t checked(int64_t, int64_t)
    int64_t floor_divide(int64_t, int64_t)
    int64_t floor_remainder(int64_t, int64_t)
    bint rarely(bint)
    int64_t hidden(int64_t)
    int64_t length(...)
    void prefetch(...)
    int64_t as_int "(int64_t)"(double)
    double as_float "(double)"(int64_t)
    Word unsigned_word "(uint64_t)"(int64_t)
    int64_t signed_word "(int64_t)"(Word)
    int64_t float_bits(double)
    double square_root "__builtin_sqrt"(double)
    double exponential "__builtin_exp"(double)
    double logarithm "__builtin_log"(double)

    Floats floats_from "TAIL"(Floats, int64_t)
    Ints ints_from "TAIL"(Ints, int64_t)
    Int32s int32s_from "TAIL"(Int32s, int64_t)
    Vector load(Floats, int64_t)
    Words load_words(Ints, int64_t)
    void store(Floats, int64_t, Vector)
    void store_words(Ints, int64_t, Words)
    void store_int32(Int32s, int64_t, Words)
    Vector splat(double)
    Words splat_word(int64_t)
    Words lane_numbers()
    Vector look_up(Floats, int64_t, Int32s, int64_t)
    Vector gather(Floats, Ints, int64_t)
    Words gather_words(Ints, Ints, int64_t)
    Words gather_int32(Int32s, Ints, int64_t)
    Vector pick_lanes(Vector, Words)
    Words bits_of(Vector)
    Vector from_bits(Words)
    int64_t sum_words(Words)
    Vector maximum(Vector, Vector)
    Vector if_greater(Vector, Vector, Vector, Vector)
    Vector if_below(Words, Words, Vector, Vector)
    int64_t int_if_below(int64_t, int64_t, int64_t, int64_t)
    double float_if_equal(int64_t, int64_t, double, double)
    double float_if_greater(double, double, double, double)
    int64_t int_if_greater(double, double, int64_t, int64_t)
    Words half_if_below(Words, Words, Words, Words)
    Words low_product(Words, Words)
    Words low_halves(Words)
    Words high_halves(Words)

lanes = LANES
widest = "avx512" if has_avx512() else "avx2" if has_avx2() else "portable"


cdef int borrow(object array, Py_ssize_t itemsize, void **data, int64_t *size) except -1:
    # The caller's reference keeps the memory alive for the length of the call.
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    data[0], size[0] = view.buf, view.len // itemsize
    cdef bint matches = view.itemsize == itemsize
    PyBuffer_Release(&view)
    if not matches:
        raise TypeError("a kernel was given an array of the wrong type")
    return 0


cdef Floats as_Floats(object array) except *:
    cdef Floats span
    borrow(array, 8, <void **>&span.data, &span.size)
    return span


cdef Ints as_Ints(object array) except *:
    cdef Ints span
    borrow(array, 8, <void **>&span.data, &span.size)
    return span


cdef Int32s as_Int32s(object array) except *:
    cdef Int32s span
    borrow(array, 4, <void **>&span.data, &span.size)
    return span


cdef Flags as_Flags(object array) except *:
    cdef Flags span
    borrow(array, 1, <void **>&span.data, &span.size)
    return span


cdef int unpin(const char *pinned, Py_ssize_t size, void *struct, Py_ssize_t expected) except -1:
    if size != expected:
        raise TypeError("a kernel was given the wrong pinned struct")
    memcpy(struct, pinned, expected)
    return 0
