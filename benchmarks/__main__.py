"""The command line. Each command is the module of the same name."""

import argparse
import importlib
import sys
from pathlib import Path

from . import peers
from .results import Results

_COMMANDS = {
    "cpu": "the CPU table, awkward data, the cost of a tiny call, and extra memory",
    "gpu": "the GPU tables, through CUDA and OpenCL",
    "sweep": "random shapes, axes, types and layouts, and the worst of them",
    "startup": "the time to import, and to a first result with a cold and a warm cache",
    "tuning": "untuned against tuned times",
    "estimates": "a GPU's choice of kernel for argmax and top-k against the fastest, and the weights that would fit it",
    "scaling": "how time and memory grow at ten times each row's size",
}
_GPU_ONLY = "gpu", "estimates"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time shortlist beside its peers.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    commands = {name: subparsers.add_parser(name, help=text, description=text) for name, text in _COMMANDS.items()}
    for name, command in commands.items():
        add = command.add_argument
        add("--only", action="append", metavar="SUBSTRING", help="keep rows whose name holds this; may be repeated")
        add("--json", type=Path, metavar="FILE", help="save the results here after each row")
        add("--no-peers", action="store_true", help="time only shortlist and the floor")
        command.set_defaults(device="cpu", peers=None, workloads=None)
        if name in ("cpu", "gpu", "tuning", "scaling"):
            add("--workloads", type=Path, metavar="FOLDER", help="real models' outputs; their rows need it")
        if name in ("cpu", "sweep", "tuning", "scaling"):
            add("--threads", type=int, help="for every library (default: as many as shortlist would use)")
        if name in ("gpu", "sweep", "startup", "tuning", "estimates", "scaling"):
            add(
                "--device",
                default="cuda:0" if name in _GPU_ONLY else "cpu",
                help="a torch device (default: %(default)s)",
            )
        if name in ("cpu", "gpu", "sweep"):
            choices = f"from {','.join(peers.ON_CPU)} on the CPU and {','.join(peers.ON_GPU)} on a GPU"
            add("--peers", type=lambda text: text.split(","), metavar="A,B", help=choices)
        if name in ("gpu", "sweep"):
            add("--kernels", action="store_true", help="on a GPU, print the duration of each of our launches")
            add("--no-opencl", dest="opencl", action="store_false", help="on a GPU, leave out the OpenCL rows")
        if name in ("sweep", "estimates"):
            add("--seed", type=int, default=0)
            add("--seconds", type=float, default=60, help="start no row after this long (default: %(default)s)")
    add = commands["sweep"].add_argument
    add("--max-bytes", type=float, default=1e8, help="the largest input, 1e9 at most (default: %(default)g)")
    report = subparsers.add_parser("report", help="Markdown tables and a chart from saved results")
    report.add_argument("files", type=Path, nargs="+", metavar="JSON")
    report.add_argument("--only", action="append", metavar="SUBSTRING", help="keep rows whose name holds this")
    report.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios in this .png or .svg file")
    return parser


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.command == "report":
        importlib.import_module(f"{__package__}.report").run(options)
        return 0
    if not options.device.startswith("cuda:") and (options.command in _GPU_ONLY or options.device != "cpu"):
        parser.error(
            f"--device must be a CUDA device such as cuda:0, or cpu if the command suits it, got {options.device}"
        )
    if options.command == "sweep" and not 1e3 <= options.max_bytes <= 1e9:
        parser.error(f"--max-bytes must be from 1e3 to 1e9, got {options.max_bytes:g}")
    if options.workloads and not options.workloads.is_dir():
        parser.error(f"--workloads must be a folder of .npz files, got {options.workloads}")
    known = peers.ON_CPU if options.device == "cpu" else peers.ON_GPU
    if not set(options.peers or ()) <= set(known):
        parser.error(f"--peers must be among {','.join(known)}, got {','.join(options.peers)}")
    # JAX and CuPy compile for each new shape, which would take up most of a sweep.
    usual = ["torch"] if options.command == "sweep" and options.device != "cpu" else list(known)
    options.peers = [] if options.no_peers else options.peers or usual
    results = Results(options.command, options.json)
    importlib.import_module(f"{__package__}.{options.command}").run(options, results)
    if not results.rows:
        parser.error(f"no row's name holds any of {options.only}")
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
