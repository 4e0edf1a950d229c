"""The kernel registry and the selector."""

import ast
import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from .devices import Device, family_of
from .schedule import Refusal, Schedule

Builder = Callable[..., Schedule | Refusal]


class Problem(Protocol):
    def tuning_class(self) -> tuple[Any, ...]:
        """Equal for problems so alike that one tuning result serves them all."""


class Kernel(NamedTuple):
    name: str
    build: Builder
    tunable: dict[str, tuple[Any, ...]]

    def variants(self) -> Iterator[dict[str, Any]]:
        """The kernel's own choice of settings, then every combination of the tunable ones."""
        yield {}
        if self.tunable:
            for values in itertools.product(*self.tunable.values()):
                yield dict(zip(self.tunable, values, strict=True))


class Choice(NamedTuple):
    kernel: str
    variant: dict[str, Any]
    schedule: Schedule
    basis: str  # "rule", "tuned" or "forced".


_KERNELS: dict[tuple[type, str], list[Kernel]] = {}


def register[AnyBuilder: Builder](
    problem: type, family: str, **tunable: tuple[Any, ...]
) -> Callable[[AnyBuilder], AnyBuilder]:
    """Offer a function of (problem, device, **settings) as a kernel. Earlier ones are preferred."""

    def add(build: AnyBuilder) -> AnyBuilder:
        _KERNELS.setdefault((problem, family), []).append(Kernel(build.__name__, build, tunable))
        return build

    return add


def kernels_for(problem: type, device: str) -> list[Kernel]:
    family = family_of(device)
    importlib.import_module(f"shortlist.{family}.kernels")
    return _KERNELS[problem, family]


def _cache() -> Any:
    return importlib.import_module("shortlist.cache")  # Its imports would add a third to the package's.


def _tuning_key(problem: Problem, device: Device) -> tuple[Any, ...]:
    digest = _cache().source_digest(family_of(device.name))
    return digest, device.name.partition(":")[0], device[1:], type(problem), problem.tuning_class()


_tuned_here: dict[tuple[Any, ...], tuple[str, dict[str, Any]]] = {}  # Holds even if the disk cannot be written.


@functools.lru_cache(maxsize=1024)
def _tuned_before(key: tuple[Any, ...]) -> tuple[str, dict[str, Any]] | None:
    stored = _cache().read("tuning", repr(key))
    return None if stored is None else ast.literal_eval(stored.decode())


def remember(problem: Problem, device: Device, choice: Choice) -> None:
    key = _tuning_key(problem, device)
    _tuned_here[key] = choice.kernel, choice.variant
    _cache().write("tuning", repr(key), repr(_tuned_here[key]).encode())


def choose(operator: str, problem: Problem, device: Device, forced: str | None = None) -> Choice:
    """The forced kernel, else the tuned one, else one that fits with no drawback, else the last that fits.

    Of those with no drawback it takes the one of lowest cost or, if they give none, the first.
    """
    kernels = {kernel.name: kernel for kernel in kernels_for(type(problem), device.name)}
    if forced is not None:
        if not isinstance(forced, str) or forced not in kernels:
            raise ValueError(f"{operator}: kernel must be one of {list(kernels)} on {device.name}, got {forced!r}")
        kernels = {forced: kernels[forced]}
    elif tuned := _tuned_here.get(key := _tuning_key(problem, device)) or _tuned_before(key):
        name, variant = tuned
        outcome = kernels[name].build(problem, device, **variant)
        if isinstance(outcome, Schedule):
            return Choice(name, variant, outcome, "tuned")
    choice, reasons = None, []
    for name, kernel in kernels.items():
        outcome = kernel.build(problem, device)
        if isinstance(outcome, Refusal):
            reasons.append(f"\n  {name}: {outcome.reason}")
            continue
        if choice is None or choice.schedule.drawback or (not outcome.drawback and outcome.cost < choice.schedule.cost):
            choice = Choice(name, {}, outcome, "forced" if forced else "rule")
        if not outcome.drawback and not outcome.cost:
            break
    if choice is None:
        raise ValueError(f"{operator}: no kernel fits on {device.name}:{''.join(reasons)}")
    return choice


def _why_slower(schedule: Schedule, choice: Choice) -> str:
    if schedule.drawback or not schedule.cost:
        return schedule.drawback
    return f"it is estimated to take {schedule.cost / choice.schedule.cost:.2f} times as long as {choice.kernel}"


def explain_others(problem: Problem, device: Device, choice: Choice) -> dict[str, str]:
    """Why each kernel but the chosen one declined or lost."""
    lost = {"rule": "comes first", "tuned": "was faster when tuned", "forced": "was asked for by name"}[choice.basis]
    verdicts = {}
    for kernel in kernels_for(type(problem), device.name):
        if kernel.name != choice.kernel:
            outcome = kernel.build(problem, device)
            if isinstance(outcome, Refusal):
                verdicts[kernel.name] = f"declined: {outcome.reason}"
            else:
                drawback = _why_slower(outcome, choice) if choice.basis == "rule" else ""
                verdicts[kernel.name] = f"lost: {drawback or f'{choice.kernel} {lost}'}"
    return verdicts
