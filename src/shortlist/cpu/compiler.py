"""Compiles a kernel with Numba. This is the one module that imports it, and only a cold cache gets here.

A rule becomes a Numba intrinsic by tracing, so it costs no compilation of its own, serves vectors too, and escapes
Numba's widening of integers and literals. A routine is an ordinary Numba function.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba.core import codegen, compiler, compiler_lock, errors, registry, types
from numba.core.typing import templates
from numba.extending import lower_builtin, models, overload, register_model

from .. import language
from ..language import Const, LanguageError, Pointer, ScalarType, Table, int8, int64
from ..language.markers import INLINED, ROUTINES, RULES
from ..language.traced import emitter
from ..planning.schedule import Parameter
from .emitter import Address, LLVMEmitter, Register, builder, llvm_type
from .system import pointer_to

_SCALARS = [value for value in vars(language).values() if isinstance(value, ScalarType) and value.bits <= 64]
_NUMBA_TYPES = {scalar: getattr(types, scalar.name) for scalar in _SCALARS}
_OUR_TYPES = {numba_type: scalar for scalar, numba_type in _NUMBA_TYPES.items()}


class _Vector(types.Type):
    def __init__(self, scalar: ScalarType, lanes: int) -> None:
        self.scalar, self.lanes = scalar, lanes
        super().__init__(f"{scalar}x{lanes}")


class _Constant(types.Opaque):
    """Carries a Python value through routines to the rules, which a Numba literal would not survive."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(f"constant({value!r})")


register_model(_Constant)(models.OpaqueModel)


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, llvm_type(vector.scalar, vector.lanes))


@contextlib.contextmanager
def _tracing(code: ir.IRBuilder) -> Iterator[None]:
    token = emitter.set(LLVMEmitter(code))
    try:
        yield
    finally:
        emitter.reset(token)


def _traced(kind: Any, value: ir.Value) -> Any:
    """A Numba value as rules see it."""
    if isinstance(kind, types.BaseTuple):
        parts = [_traced(part, builder().extract_value(value, at)) for at, part in enumerate(kind)]
        return kind.instance_class(*parts) if isinstance(kind, types.BaseNamedTuple) else tuple(parts)
    if isinstance(kind, _Vector):
        return Register(value, kind.scalar, kind.lanes)
    if isinstance(kind, types.CPointer):
        return Address(value, _OUR_TYPES[kind.dtype])
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, _Constant):
        return kind.value
    if isinstance(kind, types.Function):
        return kind.typing_key
    return Register(value, _OUR_TYPES[kind])


def _untraced(result: Any) -> tuple[Any, ir.Value]:
    """A rule's result as a Numba type and value."""
    context = registry.cpu_target.target_context
    if isinstance(result, tuple):
        kinds, values = zip(*map(_untraced, result), strict=True)
        kind = types.BaseTuple.from_types(kinds, type(result) if hasattr(result, "_fields") else None)
        return kind, context.make_tuple(builder(), kind, values)
    if isinstance(result, Address):
        return types.CPointer(_NUMBA_TYPES[result.type]), result.value
    if isinstance(result, int):
        result = (language.boolean if isinstance(result, bool) else int64)(result)
    if isinstance(result, Register):
        return _Vector(result.type, result.lanes) if result.lanes else _NUMBA_TYPES[result.type], result.value
    return types.none if result is None else result, context.get_dummy_value()


def _throwaway_function(kinds: tuple[Any, ...]) -> ir.Function:
    context = registry.cpu_target.target_context
    return ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), map(context.get_value_type, kinds)), "typing")


@functools.cache
def _result_type(function: Callable[..., Any], kinds: tuple[Any, ...]) -> Any:
    throwaway = _throwaway_function(kinds)
    with _tracing(ir.IRBuilder(throwaway.append_basic_block())):
        try:
            return _untraced(function(*map(_traced, kinds, throwaway.args)))[0]
        except (LanguageError, AttributeError) as error:
            # A variable that starts from a literal is first offered as one; refused, Numba offers its type instead.
            raise errors.TypingError(str(error)) from error


def _register_traced(function: Any, patterns: list[tuple[Any, ...]], only_ours: bool = False) -> None:
    class Template(templates.AbstractTemplate):
        key = function
        prefer_literal = True

        def generic(self, kinds: tuple[Any, ...], keywords: Any) -> Any:
            if only_ours and not any(isinstance(kind, _Vector | _Constant) for kind in kinds):
                return None
            return templates.signature(_result_type(function, tuple(kinds)), *kinds)

    def lower(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        with _tracing(code):
            return _untraced(function(*map(_traced, signature.args, values)))[1]

    templates.infer_global(function, types.Function(Template))
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)


_ANY_ARGUMENTS = [(types.VarArg(types.Any),)]
for _scalar in _SCALARS:
    _register_traced(_scalar, _ANY_ARGUMENTS)
for _name in "add iadd sub mul truediv and_ or_ xor lshift rshift lt le gt ge eq ne".split():
    _pairs = [(ours, other) for ours in (_Vector, _Constant) for other in (types.Number, types.Boolean, ours)]
    _register_traced(getattr(operator, _name), list({*_pairs, *(pair[::-1] for pair in _pairs)}), only_ours=True)
_register_traced(operator.invert, [(_Vector,)], only_ours=True)
_register_traced(bool, [(_Constant,)], only_ours=True)
overload(language.unrolled, inline="always", strict=False)(
    lambda first, stop=None, step=None: (
        (lambda first, stop=None, step=None: range(first))
        if stop is None
        else (lambda first, stop=None, step=None: range(first, stop))
        if step is None
        else (lambda first, stop=None, step=None: range(first, stop, step))
    )
)
_registered: set[Any] = set()


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    """A routine is only ever linked into a kernel, so optimising it alone, and making its machine code, is waste."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_specific(self) -> None:
        pass


def _compile(function: Callable[..., Any], kinds: tuple[Any, ...], library: Any, is_inlined: bool) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.nrt, flags.forceinline = "numpy", False, is_inlined
    target = registry.cpu_target
    return compiler.compile_extra(
        target.typing_context, target.target_context, function, kinds, None, flags, {}, library
    )


def _register_routine(function: Callable[..., Any]) -> None:
    @functools.cache
    def compiled(kinds: tuple[Any, ...]) -> Any:
        library = _LinkOnlyLibrary(registry.cpu_target.target_context.codegen(), function.__name__)
        return _compile(function, kinds, library, function in INLINED)

    class Template(templates.AbstractTemplate):
        key = function

        def generic(self, kinds: tuple[Any, ...], keywords: Any) -> Any:
            return compiled(tuple(map(types.unliteral, kinds))).signature

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        context.add_linking_libs([compiled(signature.args).library])
        return context.call_internal_no_propagate(code, compiled(signature.args).fndesc, signature, values)[1]

    templates.infer_global(function, types.Function(Template))


def _register_new_functions() -> None:
    for function in (*RULES, *ROUTINES):
        if function not in _registered:
            _registered.add(function)
            if function in RULES:
                _register_traced(function, _ANY_ARGUMENTS)
            else:
                _register_routine(function)
    registry.cpu_target.typing_context.refresh()
    registry.cpu_target.target_context.refresh()


def _argument(parameter: Parameter, words: Iterator[Address]) -> Any:
    if parameter.kind is Const:
        return _Constant(parameter.detail)
    if isinstance(parameter.kind, type):
        return parameter.kind(*(_argument(field, words) for field in parameter.detail))
    if parameter.kind is Pointer or parameter.kind is Table:
        return pointer_to(next(words)[0], parameter.detail or int64)
    return next(words).cast(parameter.kind)[0]


def _arguments(entry: ir.Function, parameters: tuple[Parameter, ...]) -> tuple[Any, ...]:
    task, workspace, table = (Register(word, int64) for word in entry.args)
    words = (pointer_to(table + 8 * at) for at in range(1 << 20))
    arguments = task, pointer_to(workspace, int8), *(_argument(parameter, words) for parameter in parameters)
    return tuple(zip(*map(_untraced, arguments), strict=True))


@compiler_lock.global_compiler_lock
def compile_kernel(kernel: Callable[..., Any], parameters: tuple[Parameter, ...], symbol: str) -> bytes:
    """An object file with `int64 symbol(task, workspace, arguments)`, where the arguments are a word each."""
    _register_new_functions()
    context = registry.cpu_target.target_context
    library = context.codegen().create_library(symbol)
    library.enable_object_caching()
    module = library.create_ir_module(symbol)
    entry = ir.Function(module, ir.FunctionType(llvm_type(int64), [llvm_type(int64)] * 3), symbol)
    code = ir.IRBuilder(entry.append_basic_block())
    with _tracing(code):
        kinds, values = _arguments(entry, parameters)

    compiled = _compile(kernel, kinds, library, is_inlined=True)
    _, result = context.call_internal_no_propagate(code, compiled.fndesc, compiled.signature, values)
    code.ret(result if compiled.signature.return_type == types.int64 else llvm_type(int64)(0))
    library.add_ir_module(module)
    library.finalize()
    _, _, (object_code, _) = library.serialize_using_object_code()
    return object_code
