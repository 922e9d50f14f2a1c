"""Registers a kernel's helper with Numba, to be optimised only as a part of its caller.

By default Numba optimises and assembles each helper separately, with all that it calls. Helpers
nest six deep, so that would be most of the time that a kernel takes to compile.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import njit, types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


class _Unoptimised(JITCodeLibrary):
    """Code that is only ever linked into other code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _unoptimised(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    flags, target = compiler.Flags(), cpu_target.target_context
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.forceinline, flags.nrt, flags.error_model = True, False, "numpy"
    library = _Unoptimised(target.codegen(), function.__name__)
    return compiler.compile_extra(
        cpu_target.typing_context, target, function, arguments, None, flags, {}, library
    )


def register_helper(function: Callable[..., Any]) -> None:
    @cache
    def compiled(arguments: tuple[Any, ...]) -> Any:
        try:
            return _unoptimised(function, arguments)
        except Exception:  # the public route gives the same code, more slowly
            public = njit(arguments, forceinline=True, error_model="numpy", _nrt=False)(function)
            return public.overloads[arguments]

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, _: Any) -> Any:
            return compiled(tuple(map(types.unliteral, arguments))).signature

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compiled(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    infer_global(function, types.Function(Template))
