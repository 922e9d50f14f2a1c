"""Turns the kernels' one source, fastql/kernels/source, into a Cython module.

Bodies carry over as they are, except that `array[i]` goes through an optional bounds check.
Annotations become C types, named tuples become structs, and each `@kernel` gains a Python entry
point that releases the GIL.
"""

import ast
from pathlib import Path

HEADER = """\
# cython: language_level=3, infer_types=True, cdivision=True, auto_pickle=False
include "primitives.pxi"
"""
SCALARS = {"int": "int64_t", "float": "double", "bool": "bint", "None": "void"}


class Body(ast.NodeTransformer):
    def __init__(self) -> None:
        self.locals: dict[str, str] = {}

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        assert node.value is not None
        self.locals[ast.unparse(node.target)] = c_type(node.annotation)
        return ast.copy_location(ast.Assign([node.target], self.visit(node.value)), node)

    def visit_For(self, node: ast.For) -> ast.AST:
        """Cython makes a C loop of `range` only if it can see that the step is positive."""
        self.generic_visit(node)
        if isinstance(node.iter, ast.Call) and len(node.iter.args) == 3:
            start, stop, step = map(ast.unparse, node.iter.args)
            node.iter = ast.Name(f"@from {start} <= {ast.unparse(node.target)} < {stop} by {step}")
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        """In C, an array is a struct of a pointer and a size."""
        self.generic_visit(node)
        array, index = ast.unparse(node.value), ast.unparse(node.slice)
        return ast.parse(f"{array}.data[checked({index}, {array}.size)]", mode="eval").body


def c_type(annotation: ast.expr | None) -> str:
    assert annotation is not None, "kernels annotate every argument and result"
    name = ast.unparse(annotation)
    return SCALARS.get(name, name)


def from_python(kind: str, value: str) -> str:
    return f"<{kind}>{value}" if kind in SCALARS.values() else f"as_{kind}({value})"


def constant(node: ast.Assign) -> list[str]:
    name, value = ast.unparse(node.targets[0]), ast.literal_eval(node.value)
    if isinstance(value, float):
        kind, literal = "double", repr(value)
    else:
        kind, literal = "int64_t", f"(int64_t){value % 2**64}ULL"
    return ["cdef extern from *:", f'    {kind} {name} "({literal})"']


def struct(node: ast.ClassDef) -> list[str]:
    fields = [
        (c_type(field.annotation), ast.unparse(field.target))
        for field in node.body
        if isinstance(field, ast.AnnAssign)
    ]
    return [
        f"cdef struct {node.name}:",
        *(f"    {kind} {name}" for kind, name in fields),
        f"cdef {node.name} as_{node.name}(object given) except *:",
        f"    cdef {node.name} made",
        *(
            f"    made.{name} = {from_python(kind, f'given[{i}]')}"
            for i, (kind, name) in enumerate(fields)
        ),
        "    return made",
    ]


def function(node: ast.FunctionDef) -> list[str]:
    arguments = [(c_type(argument.annotation), argument.arg) for argument in node.args.args]
    declared = ", ".join(f"{kind} {name}" for kind, name in arguments)
    result = c_type(node.returns)
    is_kernel = ast.unparse(node.decorator_list[0]) == "kernel"
    name = f"{node.name}_nogil" if is_kernel else node.name
    statements = node.body[1:] if ast.get_docstring(node) else node.body
    rewriter = Body()
    body = "\n".join(ast.unparse(rewriter.visit(statement)) for statement in statements)
    body = body.replace(" in @from ", " from ")
    lines = [f"cdef {'' if is_kernel else 'inline '}{result} {name}({declared}) noexcept nogil:"]
    lines += [f"    cdef {kind} {local}" for local, kind in rewriter.locals.items()]
    lines += [f"    {line}" for line in body.splitlines()]
    if is_kernel:
        call = f"{name}({', '.join(f'c_{argument}' for _, argument in arguments)})"
        lines.append(f"def {node.name}({', '.join(argument for _, argument in arguments)}, /):")
        lines += [f"    cdef {kind} c_{arg} = {from_python(kind, arg)}" for kind, arg in arguments]
        lines.append("    with nogil:")
        if result == "void":
            lines.append(f"        {call}")
        else:
            lines += [f"        result = {call}", "    return result"]
    return lines


def translate(kernels: Path) -> str:
    files = [kernels / "structs.py", *sorted((kernels / "source").glob("*.py"))]
    declarations, functions = [HEADER], []
    constants: set[str] = set()
    for file in files:
        for node in ast.parse(file.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.Assign):
                name = ast.unparse(node.targets[0])
                assert name not in constants, f"{name} is defined twice, and Cython would pick one"
                constants.add(name)
                declarations += constant(node)
            elif isinstance(node, ast.ClassDef):
                declarations += struct(node)
            elif isinstance(node, ast.FunctionDef):
                functions += function(node)
    return "\n".join([*declarations, *functions, ""])
