"""Runs scripts in new interpreters, for what depends on the state of a whole process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import shortlist as sl

PACKAGE = Path(sl.__file__).parent
_SECONDS_BEFORE_IT_COUNTS_AS_HUNG = 240
_IMPORTS = "import os, sys\nimport numpy as np\nimport shortlist as sl\n"


def child_environment(package=PACKAGE, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "SHORTLIST_NUM_THREADS"}
    path = [package.parent, Path(__file__).parent, *filter(None, [os.environ.get("PYTHONPATH")])]
    environment["PYTHONPATH"] = os.pathsep.join(map(str, path))
    return inherited | {name: str(value) for name, value in environment.items()}


def start_python(script, package=PACKAGE, **environment):
    """The script may use os, sys, np and sl, and import the helpers of the tests."""
    return subprocess.Popen(
        [sys.executable, "-c", _IMPORTS + textwrap.dedent(script)],
        env=child_environment(package, **environment),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    """The words that the script printed. It must end well."""
    try:
        output, errors = process.communicate(timeout=_SECONDS_BEFORE_IT_COUNTS_AS_HUNG)
    finally:
        process.kill()
    assert process.returncode == 0, f"exit status {process.returncode}\n{output}\n{errors}"
    return output.split()


def run_python(script, **settings):
    return output_of(start_python(script, **settings))
