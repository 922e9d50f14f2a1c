"""Every hot loop, written once in the subset of Python that Numba and csrc/translate.py accept.

Arguments and results are annotated; arrays are flat and indexed by one integer; constants are
literals; names are unique across files; only `@inline` helpers are called. The translator
refuses anything else. Kernels neither allocate nor raise.
"""
