"""What is timed: a `Case` builds a `Job`, and each library offers `Way`s to do that job."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

import shortlist as sl

GATHERS = ("index_select", "take_along_axis", "flip")


class Way(NamedTuple):
    """One way to do a job. Only `run` is timed; `read` puts its result in the form that `checking` compares."""

    name: str
    run: Callable[[], Any]
    read: Callable[[Any], Any] = lambda result: result


class Job(NamedTuple):
    """A call of a shortlist operator. It is built on torch tensors, so that data can be made on any device."""

    function: Callable[..., Any]
    arrays: tuple[Any, ...]
    options: dict[str, Any]
    distinct_images: int | None = None  # A batch may repeat its first few images.

    @property
    def operator(self) -> str:
        return self.function.__name__

    @property
    def input_bytes(self) -> int:
        return bytes_in((*self.arrays, *self.options.values()))

    def converted(self, convert: Callable[[torch.Tensor], Any]) -> "Job":
        """The same job with `convert` applied to every tensor, those inside `Priors` and `Quantized` too."""

        def visit(value: Any) -> Any:
            if isinstance(value, sl.Priors | sl.Quantized):
                return value._make(map(visit, value))
            return convert(value) if isinstance(value, torch.Tensor) else value

        options = {name: visit(value) for name, value in self.options.items()}
        return self._replace(arrays=tuple(map(visit, self.arrays)), options=options)

    def eager(self) -> Way:
        return Way("shortlist", functools.partial(self.function, *self.arrays, **self.options))

    def through(self, plan: sl.Plan) -> Way:
        keyword_arrays = [value for value in self.options.values() if hasattr(value, "shape")]
        return Way("shortlist", functools.partial(plan, *self.arrays, *keyword_arrays))

    def plan(self) -> sl.Plan:
        return sl.plan(self.function, *self.arrays, **self.options)


def job_of(function: Callable[..., Any], *arrays: Any, **options: Any) -> Job:
    return Job(function, arrays, options)


def bytes_in(value: Any) -> int:
    return sum(map(bytes_in, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)


class Case(NamedTuple):
    """A row of a table. `build` takes a torch device, and makes the same data each time."""

    name: str
    group: str
    build: Callable[[str], Job]
    ratio: float | None = None  # How many times faster than the fastest peer we mean to be.
    target_us: float | None = None
    wall_ratio: float | None = None
    baseline: str | None = None  # The same job on random data: this one may take twice as long.
    series: str | None = None  # Shared by cases that differ only in size, the smallest first.
    quoted: tuple[tuple[str, float], ...] = ()  # Peers that are not run, with their microseconds on an H100.
    scaled: Callable[[int, str], Job] | None = None  # Takes a factor and a device, if repeating the data will not do.

    @property
    def waits_for_device(self) -> bool:
        return self.group == "nms"


def selected(cases: Iterable[Case], only: list[str] | None) -> list[Case]:
    """The cases whose names hold one of the substrings, and the baselines that they need."""
    cases = list(cases)
    wanted = [case for case in cases if is_wanted(case.name, only)]
    names = {case.name for case in wanted} | {case.baseline for case in wanted}
    return [case for case in cases if case.name in names]


def is_wanted(name: str, only: list[str] | None) -> bool:
    return not only or any(part in name for part in only)
