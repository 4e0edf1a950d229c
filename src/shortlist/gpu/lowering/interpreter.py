"""Walks a routine's syntax tree. What is known at compile time is evaluated by Python; the rest is written as C.

Routines are inlined, so their arguments may be anything: pointers, named tuples, types or other routines.
"""

import ast
import builtins
import contextlib
import functools
import inspect
import operator
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from ...language import LanguageError, ScalarType, boolean, maximum, minimum, unrolled
from ...language.markers import ROUTINES, RULES
from ...language.traced import as_type
from .writer import Expression, Memory, writer

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_COMPILE_TIME_FUNCTIONS = (len, range, unrolled, float)


class _LocatedError(LanguageError):
    pass


class _Return(Exception):
    """Carries a routine's result, its only argument."""


def _is_dynamic(value: Any) -> bool:
    return isinstance(value, Expression | Memory) or (isinstance(value, tuple) and any(map(_is_dynamic, value)))


def _rebuilt(model: tuple[Any, ...], parts: Any) -> tuple[Any, ...]:
    return type(model)(*parts) if hasattr(model, "_fields") else tuple(parts)


def _declare(value: Any, name: str) -> Any:
    """New variables that hold `value`."""
    if not _is_dynamic(value):
        return value
    if isinstance(value, tuple):
        return _rebuilt(value, [_declare(part, name) for part in value])
    variable = writer().variable_like(value, name)
    writer().line(f"{variable} = {value};")
    return variable


def _store(variable: Any, value: Any) -> None:
    if isinstance(variable, tuple):
        for pair in zip(variable, value, strict=True):
            _store(*pair)
    elif not _is_dynamic(variable):
        if _is_dynamic(value) or variable != value:
            raise LanguageError(f"the constant {variable!r} cannot change at run time; give it a type, as in int32(0)")
    elif not variable.assignable:
        raise LanguageError("only a variable can be assigned to")
    elif isinstance(variable, Memory):
        if not isinstance(value, Memory) or (value.type, value.space) != (variable.type, variable.space):
            raise LanguageError("a pointer variable keeps its element type and address space")
        writer().line(f"{variable} = {value};")
    else:
        writer().line(f"{variable} = {as_type(value, variable.type)};")


@functools.cache
def _parsed(function: Callable[..., Any]) -> tuple[ast.FunctionDef, set[str]]:
    lines, first_line = inspect.getsourcelines(function)
    tree = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first_line - 1)
    assigned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return tree.body[0], assigned  # type: ignore[return-value]


def inline(function: Callable[..., Any], *arguments: Any, is_kernel: bool = False, **keywords: Any) -> Any:
    """Write a call of a routine in place, and return its result."""
    definition, assigned = _parsed(function)
    bound = inspect.signature(function).bind(*arguments, **keywords)
    bound.apply_defaults()
    frame = _Frame(function, is_kernel)
    for name, value in bound.arguments.items():
        frame.names[name] = _declare(value, name) if name in assigned else value
        frame.depths[name] = writer().depth
    try:
        frame.run(definition.body)
    except _Return as result:
        return result.args[0]
    return None


class _Frame:
    def __init__(self, function: Callable[..., Any], is_kernel: bool) -> None:
        self.function, self.is_kernel = function, is_kernel
        self.names: dict[str, Any] = {}
        self.depths: dict[str, int] = {}  # How deep in run-time control flow each name was bound.
        self.entry_depth = writer().depth
        self.in_unrolled_loop = False

    def visit(self, node: ast.AST) -> Any:
        try:
            handler = getattr(self, f"_{type(node).__name__}", None)
            if handler is None:
                raise LanguageError(f"{type(node).__name__} is not part of the kernel language")
            return handler(node)
        except (_LocatedError, _Return):
            raise
        except Exception as error:
            raise _LocatedError(f"{self.function.__code__.co_filename}:{node.lineno}: {error}") from error  # type: ignore[attr-defined]

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.visit(statement)

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        with writer().block(head):
            yield
        # A constant bound in a branch or a loop has no one value after it.
        for name, depth in list(self.depths.items()):
            if depth > writer().depth and not _is_dynamic(self.names[name]):
                del self.names[name], self.depths[name]

    @contextlib.contextmanager
    def branch(self, head: str) -> Iterator[None]:
        start = len(writer().lines)
        with self.block(head):
            yield
        # PoCL copies the rest of the kernel for each such barrier: it is slow, and can get it wrong.
        if any(writer().dialect.primitives["barrier"] in line for line in writer().lines[start:]):
            raise LanguageError("a barrier cannot be under a run-time condition; put the condition around the work")

    @contextlib.contextmanager
    def loop(self, is_unrolled: bool) -> Iterator[None]:
        outer, self.in_unrolled_loop = self.in_unrolled_loop, is_unrolled
        yield
        self.in_unrolled_loop = outer

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            name = target.id
            if name in self.names and (_is_dynamic(self.names[name]) or self.depths[name] < writer().depth):
                _store(self.names[name], value)
            else:
                self.names[name], self.depths[name] = _declare(value, name), writer().depth
        elif isinstance(target, ast.Tuple):
            for part, item in zip(target.elts, value, strict=True):
                self.assign(part, item)
        elif isinstance(target, ast.Subscript):
            container, index = self.visit(target.value), self.visit(target.slice)
            if isinstance(container, Memory):
                container[index] = value
            else:
                _store(container[index], value)
        else:
            raise LanguageError(f"{type(target).__name__} cannot be assigned to")

    def condition(self, node: ast.expr) -> Any:
        value = self.visit(node)
        return as_type(value, boolean) if isinstance(value, Expression | Memory) else value

    # Statements

    def _Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def _Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        if isinstance(value, tuple):
            value = _declare(value, "swap")  # `a, b = b, a` reads both before it writes either.
        for target in node.targets:
            self.assign(target, value)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        self.assign(node.target, self.operate(node.op, self.visit(node.target), self.visit(node.value)))

    def _If(self, node: ast.If) -> None:
        test = self.condition(node.test)
        if not isinstance(test, Expression):
            return self.run(node.body if test else node.orelse)
        with (self.block if test.may_guard_barriers else self.branch)(f"if ({test})"):
            self.run(node.body)
        if node.orelse:
            with self.branch("else"):
                self.run(node.orelse)

    def _While(self, node: ast.While) -> None:
        if node.orelse:
            raise LanguageError("a loop cannot have an else")
        writer().line("#pragma unroll 1")  # `while` is for rare or short paths, where size costs more than branches.
        with self.loop(is_unrolled=False), self.block("for (;;)"):
            writer().line(f"if (!{as_type(self.condition(node.test), boolean)}) break;")
            self.run(node.body)

    def _For(self, node: ast.For) -> None:
        if node.orelse:
            raise LanguageError("a loop cannot have an else")
        if isinstance(node.iter, ast.Call) and self.visit(node.iter.func) is range:
            if node.iter.keywords or len(node.iter.args) > 3:
                raise LanguageError("a range takes up to three bounds, by position")
            return self.counted_loop(node, [self.visit(bound) for bound in node.iter.args])
        with self.loop(is_unrolled=True):
            for item in self.visit(node.iter):
                self.forget_constant(node.target)
                self.assign(node.target, item)
                self.run(node.body)

    def forget_constant(self, target: ast.expr) -> None:
        """A loop may reuse the name of an earlier loop's variable."""
        if isinstance(target, ast.Name) and not _is_dynamic(self.names.get(target.id)):
            self.names.pop(target.id, None)
            self.depths.pop(target.id, None)

    def counted_loop(self, node: ast.For, bounds: list[Any]) -> None:
        typed = [bound for bound in bounds if isinstance(bound, Expression)]
        if not typed:
            raise LanguageError("a range needs a bound with a type; or use `unrolled`")
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        if isinstance(step, int) and step <= 0:
            raise LanguageError("a range must count up")
        is_strided = not isinstance(step, int) or step > 1
        counter, stop, step = (_declare(as_type(bound, typed[0].type), "range") for bound in (start, stop, step))
        if is_strided:  # Such a loop shares out work and makes few turns; unrolled, it would nearly double the code.
            writer().line("#pragma unroll 1")
        with self.loop(is_unrolled=False), self.block(f"for (; {counter} < {stop}; {counter} += {step})"):
            self.assign(node.target, counter)
            self.run(node.body)

    def _Break(self, node: ast.Break | ast.Continue) -> None:
        if self.in_unrolled_loop:
            raise LanguageError("an unrolled loop cannot be left early")
        writer().line(f"{type(node).__name__.lower()};")

    _Continue = _Break

    def _Return(self, node: ast.Return) -> None:
        if writer().depth == self.entry_depth:
            raise _Return(node.value and self.visit(node.value))
        if not self.is_kernel:
            raise LanguageError("a routine cannot return from inside a run-time branch or loop")
        writer().line("return;")

    # Expressions

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        is_local = node.id in _parsed(self.function)[1]
        for scope in (self.names,) if is_local else (self.names, self.function.__globals__, vars(builtins)):
            if node.id in scope:
                return scope[node.id]
        raise LanguageError(f"{node.id} has no value here")

    def _Attribute(self, node: ast.Attribute) -> Any:
        return getattr(self.visit(node.value), node.attr)

    def _Tuple(self, node: ast.Tuple | ast.List) -> tuple[Any, ...]:
        return tuple(map(self.visit, node.elts))

    _List = _Tuple

    def _ListComp(self, node: ast.ListComp) -> tuple[Any, ...]:
        """A list of fixed length, which a GPU keeps in registers."""
        (source,) = node.generators
        if source.ifs or not isinstance(source.target, ast.Name):
            raise LanguageError("a comprehension has one name and no condition")
        outer, items = self.names, []
        for item in self.visit(source.iter):
            self.names = outer | {source.target.id: item}
            items.append(self.visit(node.elt))
        self.names = outer
        return tuple(items)

    def _Subscript(self, node: ast.Subscript) -> Any:
        return self.visit(node.value)[self.visit(node.slice)]

    def operate(self, operation: ast.AST, *operands: Any) -> Any:
        if type(operation) not in _OPERATORS:
            raise LanguageError(f"{type(operation).__name__} is not part of the kernel language")
        if any(isinstance(operand, Memory) for operand in operands) and not isinstance(operation, ast.Is | ast.IsNot):
            raise LanguageError("a pointer has no operators; use `advanced`")
        return _OPERATORS[type(operation)](*operands)

    def _BinOp(self, node: ast.BinOp) -> Any:
        return self.operate(node.op, self.visit(node.left), self.visit(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        if not isinstance(node.op, ast.Not):
            return self.operate(node.op, self.visit(node.operand))
        value = self.condition(node.operand)
        return ~value if isinstance(value, Expression) else not value

    def _Compare(self, node: ast.Compare) -> Any:
        values = [self.visit(part) for part in (node.left, *node.comparators)]
        return functools.reduce(operator.and_, map(self.operate, node.ops, values, values[1:]))

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        is_and = isinstance(node.op, ast.And)
        result = self.condition(node.values[0])
        for operand in node.values[1:]:
            if isinstance(result, Expression):
                result = _declare(result, "holds")
                with self.branch(f"if ({'' if is_and else '!'}{result})"):
                    _store(result, self.condition(operand))
            elif bool(result) == is_and:
                result = self.condition(operand)
        return result

    def _IfExp(self, node: ast.IfExp) -> Any:
        test = self.condition(node.test)
        if isinstance(test, Expression):
            raise LanguageError("a conditional expression needs a compile-time condition; use select")
        return self.visit(node.body if test else node.orelse)

    def _Call(self, node: ast.Call) -> Any:
        function = self.visit(node.func)
        arguments = list(map(self.visit, node.args))
        keywords = {keyword.arg or "": self.visit(keyword.value) for keyword in node.keywords}
        if function in ROUTINES:
            return inline(function, *arguments, **keywords)
        if function in (min, max):
            if keywords or len(arguments) < 2:
                raise LanguageError(f"{function.__name__} takes two or more numbers, by position")
            return functools.reduce(minimum if function is min else maximum, arguments)
        is_named_tuple = isinstance(function, type) and hasattr(function, "_fields")
        if (
            function in RULES
            or function in _COMPILE_TIME_FUNCTIONS
            or isinstance(function, ScalarType)
            or is_named_tuple
        ):
            return function(*arguments, **keywords)
        raise LanguageError(f"{ast.unparse(node.func)} is neither a rule nor a routine")
