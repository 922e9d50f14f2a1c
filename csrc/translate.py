"""Turns the kernels' one source into a Cython module.

Annotations become C types, named tuples become structs, and each `@kernel` gains a Python entry
point that releases the GIL. bodies.py translates what is inside each function.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from bodies import C_TYPES, UNSIGNED, Body, Names, Signature, c_type, leaves, refuse

HEADER = """\
# cython: language_level=3, cdivision=True, auto_pickle=False, freethreading_compatible=True
include "primitives.pxi"
"""


def primitives() -> Names:
    """What primitives.pxi declares."""
    from_c = {c: kind for kind, c in C_TYPES.items()}
    names = Names({"LANES": "int", "INFINITY": "float"}, {"LANES"})
    text = Path(__file__).with_name("primitives.pxi").read_text(encoding="utf-8")
    for result, name, listed in re.findall(r'^    (\w+) (\w+)(?: ".*")?\((.*)\)$', text, re.M):
        arguments = [from_c.get(kind, kind) for kind in listed.split(", ") if kind]
        if listed == "...":
            arguments = ["any array"] if name == "length" else ["any array", "int"]
        writes = name.startswith("store")
        names.functions[name] = Signature(arguments, from_c.get(result, result), writes)
    return names


def from_python(kind: str, value: str) -> str:
    return f"<{c_type(kind)}>{value}" if kind in C_TYPES else f"as_{c_type(kind)}({value})"


class Module:
    def __init__(self) -> None:
        self.names = primitives()
        self.lines = [HEADER]
        self.functions: dict[str, tuple[Path, ast.FunctionDef]] = {}

    def declare(self, file: Path, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Constant(str())):
                pass
            case ast.ImportFrom(names=names) if not any(name.asname for name in names):
                pass
            case ast.Assign([ast.Name(name)]) | ast.ClassDef(name) | ast.FunctionDef(name) if (
                name in self.names or name in self.functions
            ):
                refuse(file, node, f"{name} is defined twice, and Cython has one namespace")
            case ast.Assign([ast.Name(name)], value):
                self.constant(file, name, value)
            case ast.ClassDef():
                self.struct(file, node)
            case ast.FunctionDef(name, decorator_list=[ast.Name("kernel" | "inline")]):
                self.functions[name] = file, node
            case _:
                refuse(file, node, "kernel files hold only constants, structs and marked functions")

    def annotated(self, file: Path, node: ast.AST, annotation: ast.expr | None) -> str:
        kind = ast.unparse(annotation) if annotation else ""
        if kind not in [
            *C_TYPES,
            *self.names.items,
            *self.names.structs,
            "Vector",
            "Words",
            "Word",
        ]:
            refuse(file, node, "this needs an annotation that has a C type")
        return kind

    def constant(self, file: Path, name: str, node: ast.expr) -> None:
        match node:
            case ast.Constant(value) | ast.UnaryOp(ast.USub(), ast.Constant(value)) if type(
                value
            ) in (int, float):
                number = ast.literal_eval(node)
            case _:
                refuse(file, node, "a constant must be a literal number")
        if not -(2**63) <= number < (2**64 if isinstance(number, int) else float("inf")):
            refuse(file, node, "a constant must fit in 64 bits")
        if isinstance(number, float):
            kind, literal = "float", repr(number)
        else:
            kind, literal = "int", f"(int64_t){number % 2**64}ULL"
        self.lines += ["cdef extern from *:", f'    {c_type(kind)} {name} "({literal})"']
        self.names.constants[name] = UNSIGNED if kind == "int" and number >= 2**63 else kind
        if number > 0:
            self.names.positive.add(name)

    def struct(self, file: Path, node: ast.ClassDef) -> None:
        fields = {}
        for field in node.body[bool(ast.get_docstring(node)) :]:
            if not isinstance(field, ast.AnnAssign):
                refuse(file, field, "a struct holds only annotated fields")
            fields[ast.unparse(field.target)] = self.annotated(file, field, field.annotation)
        self.names.structs[node.name] = fields
        members = [f"    {c_type(kind)} {name}" for name, kind in fields.items()]
        if (base := ast.unparse(node.bases[0])) != "NamedTuple":
            self.record(node.name, members, padding=-len(fields) % 16 * (base == "PaddedRecord"))
            return
        self.names.functions[node.name] = Signature(list(fields.values()), node.name, False)
        # Cython's own constructor would need each field to be convertible to a Python object.
        arguments = ", ".join(member.strip() for member in members)
        self.lines += [
            f"cdef struct {node.name}:",
            *members,
            f"cdef inline {node.name} new_{node.name}({arguments}) noexcept nogil:",
            f"    cdef {node.name} made",
            *(f"    made.{name} = {name}" for name in fields),
            "    return made",
        ]
        if set(fields.values()) & {"Vector", "Words", *self.names.records}:  # only kernels make it
            return
        self.lines += [
            f"cdef {node.name} as_{node.name}(object given) except *:",
            f"    cdef {node.name} made",
            "    if isinstance(given, bytes):",
            "        unpin(given, len(given), &made, sizeof(made))",
            "        return made",
            *(
                f"    made.{name} = {from_python(kind, f'given[{i}]')}"
                for i, (name, kind) in enumerate(fields.items())
            ),
            "    return made",
        ]

    def record(self, name: str, members: list[str], padding: int) -> None:
        self.names.records.add(name)
        self.names.items[f"Many[{name}]"] = name
        self.lines += [
            f"cdef struct {name}Fields:",
            *members,
            *[f"    int64_t padding[{padding}]"] * bool(padding),
            f"ctypedef {name}Fields *{name}",
            f"cdef struct Many{name}:",
            f"    {name} data",
            "    int64_t size",
            f"cdef Many{name} as_Many{name}(object array) except *:",
            f"    cdef Many{name} span",
            f"    borrow(array, sizeof({name}Fields), <void **>&span.data, &span.size)",
            "    return span",
        ]

    def calls(self, name: str) -> Iterator[ast.AST]:
        """Every syntax node of this function and of those that it calls, however indirectly."""
        for node in ast.walk(self.functions[name][1]):
            yield node
            if isinstance(node, ast.Call) and (callee := ast.unparse(node.func)) in self.functions:
                yield from self.calls(callee)

    def uses_vectors(self, name: str) -> bool:
        names = {node.id for node in self.calls(name) if isinstance(node, ast.Name)}
        return bool(names & {"LANES", "Vector", "Words"})

    def writes(self, name: str) -> bool:
        """Whether a call of this function may change an array."""
        if name not in self.functions:
            return name in self.names.functions and self.names.functions[name].writes
        return any(
            (isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store))
            or (isinstance(node, ast.Call) and self.writes(ast.unparse(node.func)))
            for node in ast.walk(self.functions[name][1])
        )

    def signature(self, file: Path, node: ast.FunctionDef) -> Signature:
        given = node.args
        if given.defaults or given.vararg or given.kwarg or given.kwonlyargs or given.posonlyargs:
            refuse(file, given.args[0] if given.args else node, "arguments must be plain ones")
        arguments = [self.annotated(file, argument, argument.annotation) for argument in given.args]
        return Signature(
            arguments, self.annotated(file, node, node.returns), self.writes(node.name)
        )

    def define(self, file: Path, node: ast.FunctionDef) -> None:
        kinds, result, _ = self.signature(file, node)
        arguments = {
            argument.arg: kind for argument, kind in zip(node.args.args, kinds, strict=True)
        }
        statements = node.body[bool(ast.get_docstring(node)) :]
        if result != "None" and not leaves(statements):
            refuse(file, statements[-1], "the function may end without a result")
        body = Body(file, self.names, arguments, result)
        code = body.block(statements)
        name = f"{node.name}_nogil" if is_kernel(node) else node.name
        declared = ", ".join(f"{c_type(kind)} {argument}" for argument, kind in arguments.items())
        inline = "" if is_kernel(node) else "inline "
        self.lines.append(f"cdef {inline}{c_type(result)} {name}({declared}) noexcept nogil:")
        self.lines += [
            f"    cdef {c_type(kind)} {variable}"
            for variable, kind in body.variables.items()
            if variable not in arguments
        ]
        self.lines += code
        if is_kernel(node):
            self.lines += entry_point(node.name, arguments, result)


def is_kernel(node: ast.FunctionDef) -> bool:
    return ast.unparse(node.decorator_list[0]) == "kernel"


def entry_point(name: str, arguments: dict[str, str], result: str) -> list[str]:
    call = f"{name}_nogil({', '.join(f'c_{argument}' for argument in arguments)})"
    lines = [f"def {name}({', '.join(arguments)}, /):"]
    lines += [
        f"    cdef {c_type(kind)} c_{argument} = {from_python(kind, argument)}"
        for argument, kind in arguments.items()
    ]
    if result == "None":
        return [*lines, "    with nogil:", f"        {call}"]
    returned = [f"    cdef {c_type(result)} result", "    with nogil:", f"        result = {call}"]
    return [*lines, *returned, "    return result"]


def translate(files: Iterable[Path], vectors: bool | None = None) -> str:
    """The Cython source for these files, in which a struct must precede its first use.

    Args:
        vectors: True for only the kernels that use vectors, False for only the others, and None
            for all.

    Raises:
        TranslationError: With the file and line of what cannot be translated faithfully.
    """
    module = Module()
    for file in files:
        for node in ast.parse(file.read_text(encoding="utf-8"), str(file)).body:
            module.declare(file, node)
    for name, (file, node) in module.functions.items():
        if not is_kernel(node):
            module.names.functions[name] = module.signature(file, node)
    wanted: set[str] = set()
    for name, (_, node) in module.functions.items():
        if vectors is None or (is_kernel(node) and module.uses_vectors(name) == vectors):
            calls = (x for x in module.calls(name) if isinstance(x, ast.Call))
            wanted |= {name, *(ast.unparse(call.func) for call in calls)}
    for name, (file, node) in module.functions.items():
        if name in wanted:
            module.define(file, node)
    return "\n".join([*module.lines, ""])
