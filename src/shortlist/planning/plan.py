"""Plans: validate and choose a kernel once, run many times."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import SIGNATURES, Detour, Operand, signature, to_host
from ..dtypes import dtype_name
from ..language import Const, Pointer
from ..spec import Spec
from .devices import backend_of
from .dispatch import describe, first_detour, inspect_inputs
from .operator import Description, Request
from .registry import Choice, choose, explain_others
from .runner import Runner, make_runner
from .schedule import Launch, flattened, variant_of

_MAX_RUNNERS = 32  # A plan has one for each library, queue and alignment that it has met.


class _Probe:
    """Wraps a public function's first input, so that the function returns its Request instead of running it."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.shape = np.shape(array)


def _return_request(request: Request, operands: list[Any], run: Any) -> Request:
    return request._replace(arrays=(request.arrays[0].array, *request.arrays[1:]))


def _refuse_spec(request: Request, operands: list[Any], run: Any) -> None:
    raise TypeError(f"{request.operator.name}: a Spec has no data; pass an array, or use shortlist.plan")


def _inspect_probe(shape: None) -> Detour:
    return Detour(_return_request, stage=-1)


def _inspect_spec(shape: None) -> Detour:
    return Detour(_refuse_spec, stage=0)


SIGNATURES[_Probe] = lambda probe: (_inspect_probe, None)
SIGNATURES[Spec] = lambda spec: (_inspect_spec, None)


def request_of(function: Callable[..., Any], arguments: dict[str, Any]) -> Request:
    """What calling a public function with these arguments would run."""
    name, first = next(iter(arguments.items()))
    probe = first._replace(array=_Probe(first.array)) if hasattr(first, "zero_point") else _Probe(first)
    return function(**{**arguments, name: probe})


def _operands(request: Request) -> list[Any]:
    """An Operand for each input, looking through any detour to the array that kernels would read."""
    operands = inspect_inputs(request.operator, [signature(array) for array in request.arrays])
    for position, array in enumerate(request.arrays):
        if isinstance(array, Spec):
            operands[position] = Operand(array, None)
    detour = first_detour(operands)
    if detour is None:
        return operands
    if detour.readable is None:
        raise TypeError(f"plan: {request.operator.name} cannot be planned for this kind of array; call it directly")
    return _operands(detour.readable(request, operands))


class Plan:
    """A validated call with its kernel chosen. It compiles when first run. See `shortlist.plan`."""

    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any], kernel: str | None) -> None:
        self._function = function
        self._request = request = request_of(function, arguments)
        self._forced = kernel
        operands = _operands(request)
        self._specs = [operand and operand.spec for operand in operands]
        self._description = describe(request.operator, operands, request.options)
        self._device = backend_of(self._specs[0].device).find_device(self._specs[0].device)
        self._choice = self._choose(self._description.problem)
        self._runners: dict[Any, Runner] = {}
        self._shortcut: Callable[..., Any] | None = None
        # The plan keeps optional arrays, such as priors, for later calls; it does not keep the required ones.
        specs = {id(array): spec for array, spec in zip(request.arrays, self._specs, strict=True) if spec}
        self._input_names = [name for name, value in arguments.items() if _holds_any(value, specs)]
        self._attributes = {name: _as_json(value, specs) for name, value in arguments.items() if name != "out"}
        required = [p.name for p in inspect.signature(function).parameters.values() if p.default is p.empty]
        self._arguments = {
            name: None if name in self._input_names and name in required else value for name, value in arguments.items()
        }
        # Arrays that are passed plainly, in order, go straight to the runner.
        plain = [arguments[name] for name in self._input_names]
        leading = request.arrays[: len(plain)]
        is_plain = len(plain) == len(specs) and all(a is b for a, b in zip(plain, leading, strict=True))
        self._plain_count = len(plain) if is_plain else -1
        self._absent = (None,) * (len(request.arrays) - len(plain))
        self._request = request._replace(arrays=(), out=None)

    def _choose(self, problem: Any) -> Choice | None:
        return problem and choose(self._request.operator.name, problem, self._device, self._forced)

    @property
    def outputs(self) -> tuple[Spec, ...]:
        """The results' shapes and types. For `nms`, the longest result there could be."""
        return self._description.outputs

    @property
    def kernel(self) -> str:
        """The chosen kernel's name, or "none" if the result is empty."""
        return self._choice.kernel if self._choice else "none"

    def __call__(self, *arrays: Any, out: Any = None, **named_arrays: Any) -> Any:
        """Run on arrays like the planned ones, passed in the operator's order or by name."""
        if out is not None:
            if self._shortcut and not named_arrays and (result := self._shortcut(arrays, out)) is not None:
                return result
            if "out" not in self._arguments:
                raise TypeError(f"{self._request.operator.name}: takes no out, so neither does its plan")
        if len(arrays) != self._plain_count or named_arrays:
            return self._run(self._request_for(arrays, named_arrays)._replace(out=out))
        key = SIGNATURES[type(arrays[0])](arrays[0]) if len(arrays) == 1 else tuple(map(signature, arrays))
        runner = self._runners.get(key) or self._add_runner(key, arrays + self._absent)
        result = runner(arrays + self._absent, self._request.scalars, out)
        if out is not None and self._choice and self._device.name == "cpu":
            self._shortcut = self._shortcut or _numpy_shortcut(self._choice, self._description, arrays, out)
        return result

    def _request_for(self, arrays: tuple[Any, ...], named_arrays: dict[str, Any]) -> Request:
        name = self._request.operator.name
        given = dict(zip(self._input_names, arrays, strict=False)) | named_arrays
        missing = [input for input in self._input_names if given.get(input, self._arguments[input]) is None]
        if missing or len(given) != len(arrays) + len(named_arrays) or not given.keys() <= set(self._input_names):
            raise TypeError(
                f"{name}: this plan takes the arrays {self._input_names}, "
                f"got {len(arrays)} by position and {list(named_arrays)} by name"
            )
        request = request_of(self._function, self._arguments | given)
        if request.options != self._request.options:
            raise ValueError(f"{name}: {list(given)} must be quantised and coded as they were for the plan")
        return request

    def _run(self, request: Request) -> Any:
        key = tuple(map(signature, request.arrays))
        runner = self._runners.get(key) or self._add_runner(key, request.arrays)
        return runner(request.arrays, request.scalars, request.out)

    def _add_runner(self, key: Any, arrays: tuple[Any, ...]) -> Runner:
        request = self._request
        operands = inspect_inputs(request.operator, [signature(array) for array in arrays])
        if detour := first_detour(operands):
            return lambda arrays, scalars, out: detour.handle(
                request._replace(arrays=arrays, scalars=scalars, out=out), operands, self._run
            )
        realigned = False
        for name, planned, operand in zip(request.operator.inputs, self._specs, operands, strict=True):
            spec = operand and operand.spec
            if spec != planned:
                error = TypeError if not spec or not planned or spec.dtype != planned.dtype else ValueError
                raise error(f"{request.operator.name}: this plan needs {name} to be {planned}, got {spec}")
            realigned |= spec is not None and spec.alignment < planned.alignment
        description = describe(request.operator, operands, request.options)
        choice = self._choose(description.problem) if realigned else self._choice
        if len(self._runners) >= _MAX_RUNNERS:
            self._runners.clear()
        runner = self._runners[key] = make_runner(request.operator, description, choice and choice.schedule, operands)
        return runner

    def describe(self) -> dict[str, Any]:
        """The whole plan as data that `json.dumps` takes."""
        choice, problem = self._choice, self._description.problem
        inputs = zip(self._request.operator.inputs, self._specs, strict=True)
        return {
            "operator": self._request.operator.name,
            "attributes": self._attributes,
            "inputs": [{"name": name, **_spec_as_json(spec)} for name, spec in inputs if spec],
            "outputs": [_spec_as_json(spec) for spec in self.outputs],
            "device": self._device._asdict(),
            "kernel": {
                "name": self.kernel,
                "chosen_by": choice.basis if choice else "rule",
                "settings": choice.variant if choice else {},
                "scratch_bytes": choice.schedule.scratch_bytes if choice else 0,
                "launches": [_launch_as_json(launch) for launch in self._launches()],
            },
            "other_kernels": explain_others(problem, self._device, choice) if problem and choice else {},
        }

    def source(self) -> str:
        """The generated CUDA C or OpenCL C of a GPU plan's kernels; on the CPU, their Python."""
        sources = map(backend_of(self._device.name).source, self._launches())
        return "\n".join(dict.fromkeys(sources))

    def _launches(self) -> list[Launch]:
        return self._choice.schedule.launches if self._choice else []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_runners": {}, "_shortcut": None}  # Compiled code belongs to this process.

    def __repr__(self) -> str:
        return f"<Plan of {self._request.operator.name} on {self._device.name} with kernel {self.kernel}>"


def _numpy_shortcut(choice: Choice, description: Description, inputs: Any, out: Any) -> Callable[..., Any] | None:
    from ..arrays.numpy_shortcut import shortcut_for  # It brings in the CPU back end.

    return None if description.scalar_format else shortcut_for(choice.schedule, inputs, out, description.result_type)


def _holds_any(value: Any, specs: dict[int, Spec]) -> bool:
    return id(value) in specs or (hasattr(value, "_fields") and any(_holds_any(part, specs) for part in value))


def _spec_as_json(spec: Spec) -> dict[str, Any]:
    return {"shape": list(spec.shape), "dtype": spec.dtype, "device": spec.device, "strides": list(spec.steps)}


def _as_json(value: Any, specs: dict[int, Spec]) -> Any:
    if id(value) in specs:
        return _spec_as_json(specs[id(value)])
    if hasattr(value, "_fields"):
        return {name: _as_json(part, specs) for name, part in value._asdict().items()}
    if isinstance(value, tuple | list | set | frozenset | range):
        return [_as_json(part, specs) for part in value]
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)  # JSON has no infinity.
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if hasattr(value, "ndim") and not isinstance(value, type | np.dtype):
        return _as_json(to_host(value, "plan", "an option").tolist(), specs)
    return dtype_name(value)


def _launch_as_json(launch: Launch) -> dict[str, Any]:
    compiled_in = {name: p.detail for name, p in flattened(variant_of(launch)) if p.kind is Const or p.kind is Pointer}
    return {
        "function": launch.kernel.__name__,
        "constants": {name: _as_json(value, {}) for name, value in compiled_in.items()},
        "groups": launch.groups,
        "group_size": launch.group_size,
    }


def bind_arguments(caller: str, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    """Every argument of a public function by name, with its defaults."""
    if not getattr(function, "plannable", False):
        raise TypeError(f"{caller}: op must be an operator that runs kernels, such as shortlist.topk, got {function!r}")
    try:
        bound = inspect.signature(function).bind(*args, **options)
    except TypeError as error:
        raise TypeError(f"{caller}: {function.__name__} cannot take these arguments: {error}") from None
    bound.apply_defaults()
    arguments = dict(bound.arguments)
    forwarded = arguments.pop("options", {})  # The heads pass these on to `detect`.
    if arguments.get("out") is not None:
        raise TypeError(f"{caller}: out belongs to the call of a plan, as in plan(x, out=out)")
    return arguments | forwarded


def plan(op: Callable[..., Any], /, *args: Any, kernel: str | None = None, **options: Any) -> Plan:
    """Validate `op(*args, **options)` and choose its kernel, without data, allocation or compilation.

    A `Spec` may stand for any input array. `kernel` forces a kernel by name.

    >>> import numpy as np, shortlist as sl
    >>> best_two = sl.plan(sl.topk, sl.Spec((4,), "float32"), k=2)
    >>> best_two.outputs[1]
    Spec(shape=(2,), dtype='int64', device='cpu', strides=None)
    >>> best_two(np.float32([3, 9, 1, 7])).indices
    array([1, 3])
    """
    return Plan(op, bind_arguments("plan", op, args, options), kernel)
