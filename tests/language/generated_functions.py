"""Seeded scalar functions in the kernel language, and their meaning according to NumPy.

They keep out of what the language leaves undefined: an integer division by 0 or of the least integer by -1, a float
that does not fit the integer it becomes, and the bits of a NaN. Numba widens plain arithmetic in a CPU routine, so a
routine casts each literal and each result; a rule does not need to.
"""

import importlib.util

import numpy as np
from small_kernels import special_values

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float32", "float64"]
NUMBERS = INTEGERS + FLOATS
TYPES = ["boolean", *NUMBERS]
INPUTS = [(f"{letter}_{name}", name) for name in TYPES for letter in "ab"]
_PARAMETERS = ", ".join(variable for variable, _ in INPUTS)
_HEADER = """\
from small_kernels import read, write
from shortlist.gpu.primitives import global_id
from shortlist.language import *
from shortlist.rules.numbers import canonical
"""


def dtype_of(name):
    return np.dtype("bool" if name == "boolean" else name)


class _Author:
    def __init__(self, rng, is_routine):
        self.rng, self.is_routine = rng, is_routine

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def typed(self, name, text):
        return f"{name}({text})" if self.is_routine else f"({text})"

    def literal(self, name):
        value = self.pick(special_values(dtype_of(name))).item()
        if name in FLOATS:
            value = self.pick([value, value, 0.1, -1 / 3, 3, 2**24 + 1, 1e-42])
            text = repr(value) if np.isfinite(value) else str(value).replace("inf", "1e999").replace("nan", "NAN")
        else:
            text = self.pick([repr, hex, bin])(value) if name in INTEGERS else repr(value)
        return self.typed(name, text)

    def pair(self, name, depth):
        operands = [self.value(name, depth), self.value(name, depth) if self.rng.random() < 0.7 else self.literal(name)]
        return operands[:: self.pick([1, -1])]

    def infix(self, operators, name, depth):
        return f" {self.pick(operators.split())} ".join(self.pair(name, depth))

    def value(self, name, depth):
        if depth == 0:
            return f"{self.pick('ab')}_{name}"
        forms = [self.cast, self.selection]
        if name == "boolean":
            forms += [self.comparison, self.comparison, self.bitwise]
        else:
            forms += [self.arithmetic, self.arithmetic, self.negation, self.extreme]
            forms += [self.bitwise, self.shift, self.division] if name in INTEGERS else []
            forms += [self.reinterpretation] if dtype_of(name).itemsize >= 4 else []
        return self.pick(forms)(name, depth - 1)

    def arithmetic(self, name, depth):
        return self.typed(name, self.infix("+ - * /" if name in FLOATS else "+ - *", name, depth))

    def bitwise(self, name, depth):
        return self.typed(name, self.pick(["", "", "~"]) + self.typed(name, self.infix("& | ^", name, depth)))

    def comparison(self, name, depth):
        return f"({self.infix('< <= > >= == !=', self.pick(NUMBERS), depth)})"

    def negation(self, name, depth):
        return self.typed(name, f"-{self.value(name, depth)}")

    def extreme(self, name, depth):
        return f"{self.pick(['minimum', 'maximum'])}({', '.join(self.pair(name, depth))})"

    def selection(self, name, depth):
        return f"select({self.value('boolean', depth)}, {', '.join(self.pair(name, depth))})"

    def shift(self, name, depth):
        bits = 8 * dtype_of(name).itemsize
        masked = self.typed(name, f"{self.value(name, depth)} & {name}({bits - 1})")
        amount = self.pick([masked, self.typed(name, self.rng.integers(bits))])
        return self.typed(name, f"{self.value(name, depth)} {self.pick(['<<', '>>'])} {amount}")

    def division(self, name, depth):
        other = self.value(name, 0)
        safe = f"select(({other} == {name}(0)) | ({other} == {name}(~{name}(0))), {name}(3), {other})"
        divisor = self.pick([safe, self.typed(name, self.pick([1, 2, 7, 64, -4 if name[0] == "i" else 100]))])
        return self.typed(name, f"{self.value(name, depth)} {self.pick(['//', '%'])} {divisor}")

    def cast(self, name, depth):
        source = self.pick(TYPES)
        value = self.value(source, depth)
        if source in FLOATS and name in INTEGERS:
            limits = np.iinfo(name)
            value = f"minimum(maximum({value}, {source}({limits.min * 0.99})), {source}({limits.max * 0.99}))"
        return f"{name}({value})"

    def reinterpretation(self, name, depth):
        source = self.pick([other for other in NUMBERS if other[-2:] == name[-2:]])
        value = self.value(source, depth)
        return f"bitcast({f'canonical({value})' if source in FLOATS else value}, {name})"

    def statements(self, name):
        """Control flow that updates `result`, whose type is `name`."""
        step = f"result = select({self.value('boolean', 1)}, {self.value(name, 1)}, result)"
        if name != "boolean":
            step = f"result = {name}(result {self.pick('+-*')} {self.value(name, 1)})"
        first, second = self.value("boolean", 1), self.value("boolean", 1)
        turns = "int32(a_uint8 & uint8(7))"
        leave = f"    if int32(turn) > int32(1) and {first}:\n        {self.pick(['break', 'continue'])}"
        return self.pick(
            [
                f"if {first} {self.pick(['and', 'or'])} not {second}:\n    {step}",
                f"if {first}:\n    {step}\nelif {second}:\n    result = {self.value(name, 1)}\nelse:\n    {step}",
                f"if a_int8 < b_int8 <= int8(a_int16):\n    {step}",
                f"for turn in range(int32(1), {turns}, int32({self.pick([1, 2])})):\n{leave}\n    {step}",
                f"turn = {turns}\nwhile turn > int32(0):\n    turn = int32(turn - int32(1))\n{leave}\n    {step}",
                f"for _ in unrolled(3):\n    {step}",
                f"other = {self.value(name, 1)}\nresult, other = other, result\nif {first}:\n    result = other",
            ]
        )


def generate(rng, number):
    """The result's type and the source of a function. Every third one is a routine with control flow."""
    name, author = TYPES[number % len(TYPES)], _Author(rng, is_routine=number % 3 == 0)
    lines = [f"result = {author.value(name, author.pick([1, 2, 3]))}"]
    lines += author.statements(name).splitlines() if author.is_routine else []
    body = "".join(f"    {line}\n" for line in [*lines, "return result"])
    return name, f"@{'routine' if author.is_routine else 'rule'}\ndef function_{number}({_PARAMETERS}):\n{body}"


def import_source(path, source):
    """The lowering reads a function's source, so it has to be in a file."""
    path.write_text(source)
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def module_of(path, sources):
    """Its kernels `on_cpu` and `on_gpu` write a column for each function in `sources`, a dict by number."""
    lines = [f"{variable} = read(source, {at}, at, count, {name})" for at, (variable, name) in enumerate(INPUTS)]
    lines += [f"write(target, {at}, at, count, function_{number}({_PARAMETERS}))" for at, number in enumerate(sources)]
    body = "".join(f"        {line}\n" for line in lines)
    arguments = "source: Pointer, target: Pointer, count: int64"
    kernels = (
        f"@kernel\ndef on_cpu(task: int64, workspace: Pointer, {arguments}):\n    for at in range(count):\n{body}",
        f"@kernel\ndef on_gpu({arguments}):\n    for at in (global_id(),):\n{body}",
    )
    return import_source(path, "\n".join([_HEADER, "NAN = float('nan')", *sources.values(), *kernels]))


def _select(condition, if_true, if_false):
    return np.result_type(if_true, if_false).type(if_true if condition else if_false)


_IN_NUMPY = {name: lambda value, name=name: np.array(value).astype(dtype_of(name))[()] for name in TYPES} | {
    "rule": lambda function: function,
    "routine": lambda function: function,
    "unrolled": range,
    "NAN": np.nan,
    "select": _select,
    "minimum": lambda first, second: _select(first < second, first, second),
    "maximum": lambda first, second: _select(first > second, first, second),
    "canonical": lambda number: _select(number == number, number, np.nan),
    "bitcast": lambda value, cast: value.view(cast(0).dtype),
}


def in_numpy(number, source, columns):
    """The same text run on NumPy's scalars, which also wrap, and also give a literal the other operand's type."""
    names = dict(_IN_NUMPY)
    exec(source, names)
    with np.errstate(all="ignore"):
        return np.array([names[f"function_{number}"](*row) for row in zip(*columns, strict=True)])
