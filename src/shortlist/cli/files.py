"""Reads the user's files, never through pickle, and writes results without endangering them."""

import contextlib
import math
import os
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from .arguments import UsageError

_ZIP_MAGIC = b"PK"
# What NumPy's header parser and zipfile raise on damaged or encrypted bytes.
_DAMAGE = (ValueError, EOFError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error, RuntimeError)


class _RefusedError(Exception):
    """The message completes a sentence that starts with the file's name."""


@contextlib.contextmanager
def _blaming(source: object) -> Iterator[None]:
    try:
        yield
    except _RefusedError as error:
        raise ValueError(f"{source} {error}") from None
    except _DAMAGE as error:
        raise ValueError(f"{source} is truncated or damaged ({error})") from None
    except OSError as error:
        raise ValueError(f"{source} cannot be read ({error})") from None


def array_names(path: Path) -> list[str] | None:
    """The arrays in an .npz file, or None for an .npy file. The content tells which it is, not the suffix."""
    with path.open("rb") as stream, _blaming(path):
        if not stream.seekable():
            raise _RefusedError("is a pipe; save it to a file first")
        magic = stream.read(len(npy.MAGIC_PREFIX))
        if magic == npy.MAGIC_PREFIX:
            return None
        if magic.startswith(_ZIP_MAGIC):
            with zipfile.ZipFile(stream) as archive:
                if names := [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]:
                    return names
        if not magic:
            raise _RefusedError("is empty")
        raise _RefusedError("is not an .npy or .npz file of arrays, and pickles are never loaded; use numpy.save")


def read_array(path: Path, name: str | None, option: str) -> np.ndarray:
    """An .npy file, memory-mapped, or one array of an .npz file. `option` is how the user would give a name."""
    names = array_names(path)
    if names is None:
        if name is not None:
            raise UsageError(f"{path} is an .npy file, whose one array has no name; leave out --array")
        with path.open("rb") as stream, _blaming(path):
            _check_header(stream, path.stat().st_size)
            return np.asarray(npy.open_memmap(path, mode="r"))
    if name is None and len(names) == 1:
        (name,) = names
    if name not in names:
        problem = "holds several arrays" if name is None else f"has no array {name!r}"
        raise ValueError(f"{path} {problem}; choose among {', '.join(names)} with {option}")
    with _blaming(f"{path}: array {name!r}"), zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
        _check_header(member, archive.getinfo(member.name).file_size)
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)


def _check_header(stream: IO[bytes], size: int) -> None:
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise _RefusedError("holds pickled Python objects, which are never loaded; save an array of numbers")
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise _RefusedError(f"must hold booleans, integers or floats of up to 64 bits, got dtype {dtype}")
    needed = stream.tell() + math.prod(shape) * dtype.itemsize
    if size < needed:
        raise _RefusedError(f"is truncated: {dtype} {list(shape)} takes {needed} bytes, but there are {size}")


def read_labels(path: Path, counts: Collection[int]) -> list[str]:
    """One name a line. Their number must be among `counts`, since a heading or a gap would shift every name."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    names = [name for line in text.split("\n") if (name := line.strip())]
    if len(names) not in counts:
        span = f", from {names[0][:40]!r} to {names[-1][:40]!r}" if names else ""
        raise ValueError(
            f"{path} must have {' or '.join(map(str, sorted(counts)))} names, one a line for each class, "
            f"got {len(names)}{span}; blank lines do not count"
        )
    return names


def check_outputs(outputs: Collection[Path], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work is done, to write over an input under any of its names, or where no file can go."""
    sources = [source for source in inputs if source]
    if len({output.resolve() for output in outputs}) < len(outputs):
        raise UsageError(f"each result needs a file of its own, got {' and '.join(map(str, outputs))}")
    for output in outputs:
        if not output.parent.is_dir():
            raise ValueError(f"cannot write {output}: there is no folder {output.parent}")
        if not os.access(output.parent, os.W_OK):
            raise ValueError(f"cannot write {output}: the folder {output.parent.resolve()} is read-only")
        if output.exists() and not output.is_file():
            raise ValueError(f"cannot write {output}: it is a folder or a device; name a file")
        if output.exists() and any(map(output.samefile, sources)):
            raise UsageError(f"will not overwrite the input {output}; name another file for the result")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` only on success, so that no half-written result is left."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".shortlist-") as folder:
        draft = Path(folder, path.name)
        yield draft
        draft.replace(path)
