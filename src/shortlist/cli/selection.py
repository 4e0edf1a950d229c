"""`shortlist topk`, `argmax` and `argmin`."""

import argparse
import contextlib
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.format import open_memmap

import shortlist as sl

from .arguments import UsageError, add_command, add_device_and_labels, several, value
from .blocks import select_in_blocks
from .files import check_outputs, read_array, read_labels, replacing
from .report import counted, print_json, print_table
from .transfer import Transfer, transfer_to

TABLE_LINES = 100


def add_commands(commands: Any) -> None:
    topk = add_command(commands, "topk", "find the k largest values along an axis", _run_topk)
    topk.add_argument("-k", type=int, required=True, help="how many to keep")
    topk.add_argument("--smallest", action="store_true", help="find the smallest instead")
    _add_shared_options(topk, axis="-1")
    for operator, extreme in ((sl.argmax, "largest"), (sl.argmin, "smallest")):
        summary = f"find the index of the {extreme} value along an axis"
        parser = add_command(commands, operator.__name__, summary, functools.partial(_run_best, operator))
        parser.add_argument("--ties", choices=("first", "last"), default="first", help="which of equal values wins")
        _add_shared_options(parser, axis="all")


def _add_shared_options(parser: argparse.ArgumentParser, axis: str) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="an .npy file, of any size, or an .npz file")
    parser.add_argument("--array", metavar="NAME", help="which array of an .npz file to read")
    parser.add_argument(
        "--axis",
        type=value(several(int), "an axis such as 1, or several such as 1,2", none="all"),
        default=axis,
        help=f"an axis, several to flatten (1,2), or 'all' (default: {axis})",
    )
    parser.add_argument("--indices", type=Path, metavar="OUT.npy", help="save the indices instead of printing")
    parser.add_argument("--values", type=Path, metavar="OUT.npy", help="save the values instead of printing")
    parser.add_argument("--index-dtype", default="int64", metavar="DTYPE", help="the indices' type (default: int64)")
    add_device_and_labels(parser)


def _run_topk(args: argparse.Namespace) -> None:
    def positions(block: Any, axes: tuple[int, ...]) -> Any:
        k = min(args.k, math.prod(block.shape[axis] for axis in axes))
        return sl.topk(block, k, axes, largest=not args.smallest).indices

    _run(args, sl.topk, positions, k=args.k)


def _run_best(operator: Callable[..., Any], args: argparse.Namespace) -> None:
    _run(args, operator, lambda block, axes: operator(block, axes, ties=args.ties))


def _run(args: argparse.Namespace, operator: Callable[..., Any], positions: Callable[..., Any], **k: Any) -> None:
    """`k` is given for top-k, whose results have an axis of that length."""
    x = np.atleast_1d(read_array(args.file, args.array, "--array NAME"))
    axis = args.axis[0] if args.axis and len(args.axis) == 1 else args.axis
    # A plan checks the arguments against the whole shape without reading an element.
    spec = sl.Spec(x.shape, x.dtype.name)
    result = sl.plan(operator, spec, axis=axis, index_dtype=args.index_dtype, **k).outputs[-1]
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    labels = args.labels and read_labels(args.labels, [math.prod(x.shape[axis] for axis in axes)])
    paths = {name: path for name in sl.TopK._fields if (path := getattr(args, name))}
    if misnamed := [path for path in paths.values() if path.suffix != ".npy"]:
        raise UsageError(f"results are saved in the .npy format, so their names must end in .npy, got {misnamed[0]}")
    check_outputs(paths.values(), (args.file, args.labels))
    transfer = transfer_to(args.device)

    dtypes = {"values": spec.dtype, "indices": result.dtype}
    with contextlib.ExitStack() as drafts:
        outputs: dict[str, np.ndarray] = {
            name: open_memmap(drafts.enter_context(replacing(path)), "w+", dtypes[name], result.shape)
            for name, path in paths.items()
        } or {name: np.empty(result.shape, dtype) for name, dtype in dtypes.items()}
        by_row = {name: np.moveaxis(out, min(axes), -1) if k else out[..., None] for name, out in outputs.items()}
        if result.size:
            _fill(by_row, np.moveaxis(x, axes, range(-len(axes), 0)), len(axes), positions, transfer)

    if args.json:
        arrays = {name: str(paths[name]) if paths else out.tolist() for name, out in outputs.items()}
        names = {"labels": np.take(labels, outputs["indices"]).tolist()} if labels and not paths else {}
        print_json({"device": args.device, "shape": list(result.shape)} | arrays | names)
    elif paths:
        for name, path in paths.items():
            print(f"Saved the {name}, {dtypes[name]} {list(result.shape)}, in {path}")
    else:
        _print_winners(by_row["values"], by_row["indices"], labels, ranked=bool(k))


def _fill(
    outputs: dict[str, np.ndarray], x: np.ndarray, row_axes: int, positions: Callable[..., Any], transfer: Transfer
) -> None:
    def pick(block: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        return transfer.get(positions(transfer.put(block), axes)).reshape(*block.shape[: axes[0]], -1)

    k = next(iter(outputs.values())).shape[-1]
    for region, winners in select_in_blocks(x, row_axes, k, pick):
        for name, output in outputs.items():
            output[region] = getattr(winners, name)


def _print_winners(values: np.ndarray, indices: np.ndarray, labels: list[str] | None, ranked: bool) -> None:
    columns: dict[str, Callable[[Any], Any]] = {}
    if indices.ndim > 1:
        columns["row"] = lambda at: ",".join(map(str, at[:-1]))
    if ranked:
        columns["rank"] = lambda at: at[-1] + 1
    columns |= {"index": indices.__getitem__, "value": values.__getitem__}
    if labels:
        columns["label"] = lambda at: labels[indices[at]]
    shown = (np.unravel_index(line, indices.shape) for line in range(min(indices.size, TABLE_LINES)))
    print_table(list(columns), ([cell(at) for cell in columns.values()] for at in shown), text_columns=("label",))
    if indices.size > TABLE_LINES:
        print(f"... and {counted(indices.size - TABLE_LINES, 'more line')}; --json or --indices OUT.npy gives them all")
