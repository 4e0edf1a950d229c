"""`shortlist devices`."""

import argparse
from typing import Any

import shortlist as sl

from .arguments import add_command
from .report import print_json, print_table


def add_commands(commands: Any) -> None:
    add_command(commands, "devices", "list the devices, and say why a back end has none", _run)


def _run(args: argparse.Namespace) -> None:
    devices, unavailable = sl.devices(), sl.unavailable_backends()
    if args.json:
        print_json({"devices": [device._asdict() for device in devices], "unavailable": unavailable})
        return
    rows = [(device.name, device.units, device.model) for device in devices]
    print_table(("device", "units", "model"), rows, text_columns=("device", "model"))
    for kind, reason in unavailable.items():
        print(f"\n{kind} is unavailable: {reason}")
