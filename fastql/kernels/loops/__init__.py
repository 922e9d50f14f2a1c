"""Every hot loop, once, in the part of Python that both Numba and csrc/translate.py accept.

Arguments and results are annotated; arrays are flat and indexed by one integer; constants are
literals; names are unique across files; only `@inline` helpers are called. The translator
refuses anything else. Kernels neither allocate nor raise.
"""
