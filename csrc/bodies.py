"""Translates the body of one kernel into Cython that computes what Numba would.

Each expression gets a type here, and Cython infers nothing. Where C would compute something else
for the same text, the text is changed: integers are 64 bits wide, `/` is true division, and `//`
and `%` round down. Whatever is not known to mean the same is refused.
"""

import ast
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, NoReturn

C_TYPES = {"int": "int64_t", "float": "double", "bool": "bint", "None": "void"}
ITEMS = {"Floats": "float", "Ints": "int", "Int32s": "int", "Flags": "int"}
NUMBERS = ("int", "float")
UNSIGNED = "a constant of 2**63 or more"  # Numba would type it as uint64, and C as int64

ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}
BITWISE = {ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>"}
FLOORED = {ast.FloorDiv: "floor_divide", ast.Mod: "floor_remainder"}
COMPARISONS = {
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip


class TranslationError(Exception):
    """The kernel source has something that Cython and Numba might read differently."""


def refuse(file: Path, node: ast.AST, reason: str) -> NoReturn:
    shown = ast.unparse(node).splitlines()[0]
    raise TranslationError(f"{file}:{getattr(node, 'lineno', 0)}: {reason}: {shown}")


def c_type(kind: str) -> str:
    return C_TYPES.get(kind, kind).replace("[", "").replace("]", "")


class Signature(NamedTuple):
    arguments: list[str]  # "any array" accepts every kind of array
    result: str
    writes: bool  # whether a call may change an array


@dataclass
class Names:
    """What a body may refer to, with types written as the kernel source writes them."""

    constants: dict[str, str] = field(default_factory=dict)
    positive: set[str] = field(default_factory=set)  # the constants that may be a range's step
    structs: dict[str, dict[str, str]] = field(default_factory=dict)
    records: set[str] = field(default_factory=set)  # the structs that are passed by pointer
    items: dict[str, str] = field(default_factory=lambda: dict(ITEMS))  # by kind of array
    functions: dict[str, Signature] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.constants or name in self.structs or name in self.functions


class Typed(NamedTuple):
    code: str
    kind: str


class Body:
    def __init__(self, file: Path, names: Names, arguments: dict[str, str], result: str) -> None:
        self.file, self.names, self.result = file, names, result
        self.variables = dict(arguments)
        self.assigned = set(arguments)  # those that have a value on every path to this point
        self.counters: set[str] = set()  # of the `for` loops that enclose this point

    def refuse(self, node: ast.AST, reason: str) -> NoReturn:
        refuse(self.file, node, reason)

    def expect(self, node: ast.expr, *kinds: str) -> Typed:
        found = self.expression(node)
        if found.kind not in kinds:
            self.refuse(node, f"expected {' or '.join(kinds)}, but this is {found.kind}")
        return found

    def expression(self, node: ast.expr) -> Typed:
        match node:
            case ast.Constant(bool(value)):
                return Typed(str(value), "bool")
            case ast.Constant(int(value)) if value < 2**63:
                return Typed(f"(<int64_t>{value}LL)", "int")
            case ast.Constant(float(value)) if value < float("inf"):
                return Typed(repr(value), "float")
            case ast.Name(name) if name in self.assigned:
                return Typed(name, self.variables[name])
            case ast.Name(name) if name in self.names.constants:
                return Typed(name, self.names.constants[name])
            case ast.Name():
                self.refuse(node, "this name may have no value here")
            case ast.Attribute(owner, name):
                struct = self.expect(owner, *self.names.structs)
                if name in self.names.structs[struct.kind]:
                    return Typed(f"{struct.code}.{name}", self.names.structs[struct.kind][name])
            case ast.Subscript():
                code, kind = self.item(node)
                cast = "&" if kind in self.names.records else f"<{c_type(kind)}>"
                return Typed(f"({cast}{code})", kind)
            case ast.UnaryOp(ast.Not()) | ast.Compare():
                return Typed(self.condition(node), "bool")
            case ast.BoolOp(_, operands):
                for operand in operands:
                    self.expect(operand, "bool")
                return Typed(self.condition(node), "bool")
            case ast.UnaryOp(ast.USub(), operand):
                code, kind = self.expect(operand, *NUMBERS)
                return Typed(f"(-{code})", kind)
            case ast.BinOp():
                return self.operation(node)
            case ast.IfExp(test, chosen, otherwise):
                code, kind = self.expression(chosen)
                other = self.expect(otherwise, kind).code
                return Typed(f"({code} if {self.condition(test)} else {other})", kind)
            case ast.Call():
                return self.call(node, alone=False)
        self.refuse(node, "kernels do not support this expression")

    def condition(self, node: ast.expr) -> str:
        match node:
            case ast.BoolOp(operator, operands):
                word = " and " if isinstance(operator, ast.And) else " or "
                return f"({word.join(map(self.condition, operands))})"
            case ast.UnaryOp(ast.Not(), operand):
                return f"(not {self.condition(operand)})"
            case ast.Compare(left, operators, rights):
                code = self.expect(left, *NUMBERS).code
                for comparison, right in zip(operators, rights, strict=True):
                    if type(comparison) not in COMPARISONS:
                        self.refuse(node, "kernels do not support this comparison")
                    code += f" {COMPARISONS[type(comparison)]} {self.expect(right, *NUMBERS).code}"
                return f"({code})"
        code, kind = self.expect(node, "bool", "int")
        return code if kind == "bool" else f"({code} != 0)"

    def item(self, node: ast.Subscript) -> Typed:
        """Translates `array[index]`. In C, an array is a struct of a pointer and a size."""
        array, index = self.expect(node.value, *self.names.items), self.expect(node.slice, "int")
        if isinstance(node.slice, ast.UnaryOp):
            self.refuse(node, "a negative index does not count from the end")
        code = f"{array.code}.data[checked({index.code}, {array.code}.size)]"
        return Typed(code, self.names.items[array.kind])

    def operation(self, node: ast.BinOp) -> Typed:
        operator, left, right = type(node.op), *map(self.expression, (node.left, node.right))
        if operator in (ast.LShift, ast.RShift):
            match node.right:
                case ast.UnaryOp() | ast.Constant(value=int()) if not self.is_shift(node.right):
                    self.refuse(node, "a shift must be by 0 to 63 bits")
        kind, symbols = "", dict(ARITHMETIC)
        match left.kind, right.kind:
            case "int", "int" if operator in FLOORED:
                return Typed(f"{FLOORED[operator]}({left.code}, {right.code})", "int")
            case "int" | "float", "int" | "float" if operator is ast.Div:
                return Typed(f"((<double>{left.code}) / (<double>{right.code}))", "float")
            case "int", "int":
                kind, symbols = "int", symbols | BITWISE
            case "int" | "float", "int" | "float":
                kind = "float"
            case "Vector", "Vector" | "float":
                kind, symbols = "Vector", symbols | {ast.Div: "/"}
            case "Words", other if other in ("Words", "int", UNSIGNED):
                kind, symbols = "Words", symbols | BITWISE
            case "Word", other if other in ("Word", UNSIGNED) or operator is ast.RShift:
                kind, symbols = "Word", symbols | BITWISE
        if not kind or operator not in symbols:
            self.refuse(node, f"kernels lack this operator for {left.kind} and {right.kind}")
        return Typed(f"({left.code} {symbols[operator]} {right.code})", kind)

    @staticmethod
    def is_shift(node: ast.expr) -> bool:
        return isinstance(node, ast.Constant) and node.value in range(64)

    def call(self, node: ast.Call, alone: bool) -> Typed:
        """Translates a call. `alone` says that it is not an operand within a larger expression."""
        name = ast.unparse(node.func)
        if name in ("min", "max") and len(node.args) == 2 and not node.keywords:
            code, kind = self.expect(node.args[0], *NUMBERS)
            return Typed(f"{name}({code}, {self.expect(node.args[1], kind).code})", kind)
        if name not in self.names.functions:
            self.refuse(node, "kernels call only primitives, @inline helpers, min and max")
        signature = self.names.functions[name]
        if node.keywords or len(node.args) != len(signature.arguments):
            self.refuse(node, f"{name} takes {len(signature.arguments)} positional arguments")
        if signature.writes and not alone:
            self.refuse(
                node, "C evaluates operands in any order, so a call that writes stands alone"
            )
        arguments = [
            self.expect(argument, *(self.names.items if kind == "any array" else [kind])).code
            for argument, kind in zip(node.args, signature.arguments, strict=True)
        ]
        name = f"new_{name}" if name in self.names.structs else name
        return Typed(f"{name}({', '.join(arguments)})", signature.result)

    def whole(self, node: ast.expr) -> Typed:
        return self.call(node, alone=True) if isinstance(node, ast.Call) else self.expression(node)

    def target(self, node: ast.expr, kind: str) -> str:
        """The code for a place that is assigned a value of this type."""
        if isinstance(node, ast.Subscript):
            code, held = self.item(node)
        elif isinstance(node, ast.Attribute):
            self.expect(node.value, *self.names.records)
            code, held = self.expression(node)
        elif isinstance(node, ast.Name):
            if node.id in self.counters or node.id in self.names.constants:
                self.refuse(node, "this is a loop's counter or a constant, so it is read-only")
            code, held = node.id, self.variables.setdefault(node.id, kind)
            self.assigned.add(node.id)
        else:
            self.refuse(
                node, "kernels assign only to a name, an item of an array or a record's field"
            )
        if held != kind or kind in ("None", UNSIGNED):
            self.refuse(node, f"this holds {held}, and cannot be given {kind}")
        return code

    def block(self, statements: list[ast.stmt]) -> list[str]:
        return [f"    {line}" for statement in statements for line in self.statement(statement)]

    def branch(self, statements: list[ast.stmt]) -> tuple[list[str], set[str]]:
        """The code of a block that may be skipped, and the names that have values after it."""
        before = set(self.assigned)
        lines = self.block(statements)
        after, self.assigned = self.assigned, before
        return lines, after

    def statement(self, node: ast.stmt) -> list[str]:
        match node:
            case ast.Assign([ast.Name() as place], value):
                code, kind = self.whole(value)
                return [f"{self.target(place, kind)} = {code}"]
            case ast.Assign(places, value):
                code, kind = self.expression(value)
                return [" = ".join([*(self.target(place, kind) for place in places), code])]
            case ast.AnnAssign(place, annotation, ast.expr() as value):
                code, kind = self.expect(value, ast.unparse(annotation))
                return [f"{self.target(place, kind)} = {code}"]
            case ast.AugAssign(place, operator, value):
                code, kind = self.operation(
                    ast.copy_location(ast.BinOp(place, operator, value), node)
                )
                return [f"{self.target(place, kind)} = {code}"]
            case ast.Expr(ast.Call() as call):
                return [self.call(call, alone=True).code]
            case ast.Return(value):
                code, kind = self.whole(value) if value else ("", "None")
                if kind != self.result:
                    self.refuse(node, f"the function returns {self.result}, but this is {kind}")
                return [f"return {code}"]
            case ast.If(test, body, otherwise):
                head = f"if {self.condition(test)}:"
                (lines, one), (others, two) = self.branch(body), self.branch(otherwise)
                self.assigned = two if leaves(body) else one if leaves(otherwise) else one & two
                return [head, *lines, *(["else:", *others] if others else [])]
            case ast.While(test, body, []):
                return [f"while {self.condition(test)}:", *self.branch(body)[0]]
            case ast.For(ast.Name(counter), ast.Call(ast.Name("range"), limits, []), body, []):
                head = self.loop(node, counter, limits)
                self.counters.add(counter)
                lines = self.branch(body)[0]
                self.counters.remove(counter)
                self.assigned.remove(counter)  # after the loop, its value differs in C and Python
                return [head, *lines]
            case ast.Break() | ast.Continue() | ast.Pass():
                return [ast.unparse(node)]
        self.refuse(node, "kernels do not support this statement")

    def loop(self, node: ast.For, counter: str, limits: list[ast.expr]) -> str:
        codes = [self.expect(limit, "int").code for limit in limits]
        self.target(node.target, "int")
        match limits:
            case [_] | [_, _]:
                return f"for {counter} in range({', '.join(codes)}):"
            case [_, _, ast.Constant(step) | ast.Name(step)] if step in self.names.positive or (
                isinstance(step, int) and step > 0
            ):
                # Cython makes a C loop of `range` only if it can see the sign of the step.
                return f"for {counter} from {codes[0]} <= {counter} < {codes[1]} by {codes[2]}:"
        self.refuse(node, "a range's step must be a positive constant")


def leaves(statements: list[ast.stmt]) -> bool:
    """Whether every path through a block jumps out of it."""
    match statements:
        case [*_, ast.Return() | ast.Break() | ast.Continue()]:
            return True
        case [*_, ast.If(_, body, otherwise)]:
            return leaves(body) and leaves(otherwise)
    return False
