"""What is outside the kernel language is refused, with its file and line."""

import re
import textwrap

import pytest
from generated_functions import import_source

from shortlist.gpu.lowering import lower_launch
from shortlist.language import LanguageError, int32
from shortlist.planning.schedule import Launch, Ref

TEMPLATE = """\
from shortlist.gpu.primitives import barrier
from shortlist.language import *

@routine
def waits(n):
    barrier()
    return n > 0

@routine
def leaves_early(n):
    if n > 0:
        return n  # In leaves_early.
    return -n

@rule
def branches(n):
    return n if n > 0 else -n

@kernel
def sample(x: Pointer, n: int32):
{}
"""

# The line at fault is the one that ends in "# Here", or else the first.
REFUSED = {
    "assert n > 0": "Assert is not part",
    "try:\n    x[0] = n\nfinally:\n    x[1] = n": "Try is not part",
    "with x:\n    x[0] = n": "With is not part",
    "import math": "Import is not part",
    "def inner(): return n": "FunctionDef is not part",
    "y: int32 = n": "AnnAssign is not part",
    "y = lambda: n": "Lambda is not part",
    "y = {1: n}": "Dict is not part",
    "x[0] = (y := n)": "NamedExpr is not part",
    "y = x[1:3]": "Slice is not part",
    "y = max(*(n, n))": "Starred is not part",
    "y = n in (1, 2)": "In is not part",
    "y = n @ n": "MatMult is not part",
    "y = n**2": "unsupported operand",
    "x.first = n": "Attribute cannot be assigned to",
    "print(n)": "print is neither a rule nor a routine",
    "x[0] = missing": "missing has no value here",
    "x[0] = n + int64(n)": "int64 and int32 are mixed",
    "x[0] = float32(n)": "float32 and int32 are mixed",
    "x[0] = n + 0.5": "0.5 is not a value of int32",
    "x[0] = 2**31": "2147483648 is not a value of int32",
    "x[0] = n / n": "int32 has no operation /",
    "x[0] = n << 32": "cannot be shifted by 32",
    "y = bitcast(n, float64)": "differ in width",
    "x[float32(n)] = n": "indexed by one integer",
    "y = x == x": "a pointer has no operators",
    "for y in x:\n    x[0] = y": "a pointer has no length",
    "y = max((n, n))": "two or more numbers",
    "y = min(n, n, key=abs)": "two or more numbers",
    "if n:\n    x[0] = n": "int32 and boolean are mixed",
    "x[0] = n if n > 0 else -n": "use select",
    "x[0] = branches(n)": "a rule cannot branch",
    "y = [n for at in unrolled(2) if at]": "no condition",
    "y = 0\nif n > 0:\n    y = 1  # Here": "the constant 0 cannot change",
    "if n > 0:\n    y = 1\nx[0] = y  # Here": "y has no value here",
    "for at in range(4):\n    x[at] = n": "a bound with a type",
    "for at in range(n, 0, -1):\n    x[at] = n": "must count up",
    "for at in range(n, step=2):\n    x[at] = n": "by position",
    "for at in unrolled(4):\n    if n > at:\n        break  # Here": "cannot be left early",
    "while n > 0:\n    n -= 1\nelse:\n    x[0] = n": "cannot have an else",
    "if n > 0:\n    barrier()": "a barrier cannot be under a run-time condition",
    "if n > 0:\n    x[0] = n\nelse:\n    barrier()": "a barrier cannot be under",
    "if n > 0:\n    for at in range(n):\n        waits(n)": "a barrier cannot be under",
    "y = n > 0 and waits(n)": "a barrier cannot be under",
}


def lowered(path, body, api="opencl"):
    module = import_source(path, TEMPLATE.format(textwrap.indent(body, "    ")))
    return lower_launch(Launch(module.sample, (Ref(0, int32), 1), 1, 32), api)[0]


def place_of(path, text):
    source = path.read_text()
    return re.escape(f"{path}:{len(source[: source.rindex(text) + 1].splitlines())}: ")


@pytest.mark.parametrize("api", ["cuda", "opencl"])
@pytest.mark.parametrize("body", REFUSED)
def test_a_refusal_names_the_file_the_line_and_the_reason(tmp_path, body, api):
    path = tmp_path / "sample.py"
    with pytest.raises(LanguageError) as refusal:
        lowered(path, body, api)
    place = place_of(path, "# Here" if "# Here" in body else body.splitlines()[0])
    assert refusal.match(f"^{place}.*{re.escape(REFUSED[body])}")


def test_a_fault_in_a_routine_is_placed_in_the_routine(tmp_path):
    path = tmp_path / "sample.py"
    with pytest.raises(LanguageError, match="cannot return from inside") as refusal:
        lowered(path, "x[0] = leaves_early(n)")
    assert refusal.match(f"^{place_of(path, '# In leaves_early')}")


@pytest.mark.parametrize(
    "body", ["for at in range(n):\n    barrier()", "if 2 > 1:\n    barrier()", "if waits(n):\n    x[0] = n"]
)
def test_a_barrier_may_be_in_a_loop_a_condition_or_a_compile_time_branch(tmp_path, body):
    assert lowered(tmp_path / "sample.py", body, "cuda").source.count("__syncthreads()") == 1
