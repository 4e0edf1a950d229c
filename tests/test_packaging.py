"""What a user gets from a release: the wheel, built from the source archive as pip builds it."""

import configparser
import email
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
OPTIONAL_MODULES = ("PIL", "cuda", "cupy", "dask", "jax", "ml_dtypes", "onnx", "pyopencl", "scipy", "torch")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder outside the checkout, with the wheel unpacked in it."""
    build = pytest.importorskip("hatchling.build")
    folder = tmp_path_factory.mktemp("release")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        archive = folder / build.build_sdist(str(folder))
        with tarfile.open(archive) as sources:
            sources.extractall(folder, filter="data")
        patch.chdir(folder / archive.name.removesuffix(".tar.gz"))
        with zipfile.ZipFile(folder / build.build_wheel(str(folder))) as wheel:
            wheel.extractall(folder / "site")
    return folder / "site"


def metadata_file(installed, name):
    (path,) = installed.glob(f"shortlist-*.dist-info/{name}")
    return path.read_text(encoding="utf-8")


def test_the_wheel_is_typed_and_licensed(installed):
    assert (installed / "shortlist" / "py.typed").is_file()
    assert "MIT License" in metadata_file(installed, "licenses/LICENSE")


def test_frameworks_are_never_required(installed):
    requirements = email.message_from_string(metadata_file(installed, "METADATA")).get_all("Requires-Dist")
    required = {re.match(r"[\w-]+", line)[0] for line in requirements if "extra ==" not in line}
    assert required == {"llvmlite", "numba", "numpy", "platformdirs", "tqdm"}


def test_the_command_runs_the_sample_with_no_extras(installed, tmp_path):
    entry_points = configparser.ConfigParser()
    entry_points.read_string(metadata_file(installed, "entry_points.txt"))
    program = f"""
import pkgutil, sys
sys.modules.update(dict.fromkeys({OPTIONAL_MODULES}))  # None makes an import fail.
main = pkgutil.resolve_name({entry_points["console_scripts"]["shortlist"]!r})
assert sys.modules["shortlist"].__file__.startswith({str(installed)!r})
sys.exit(main(["detect"]) or main(["devices"]))
"""
    environment = os.environ | {"PYTHONPATH": str(installed)}
    process = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert re.search(r"cup .* 0\.999.*\ndining table .*\nspoon ", process.stdout)
    assert "pip install pillow" in process.stderr
    for kind in ("cuda", "opencl"):
        assert re.search(f"{kind} is unavailable: .*pip install", process.stdout)
